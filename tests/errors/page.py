"""The text of docs/codes.md. `scripts/list-codes` writes it, and a test checks that it is up to date."""

from svm_service.errors.codes import Errors, LocalErrors
from svm_service.errors.warnings import Warnings
from svm_service.server.api.problems import STATUS


def table(headings, rows):
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [headings, ["---"] * len(headings), *rows])


PAGE = f"""# Errors and warnings

Each has a stable `code`, and a sentence for people, which may change. Two more fields say what it is about, and are
left out when empty: `columns`, and `options`, which holds each option with the value to try, or `null`.

```json
{{"code": "column_dropped", "message": "...", "columns": ["ticket_id"], "options": {{"features": null}}}}
```

## Errors

An error is RFC 9457 problem JSON, whose sentence is `detail`. A failed job has the same fields under `error`.

{table(["Code", "Status", "Means"], [[f"`{e.name}`", str(STATUS.get(e.kind, 500)), e.meaning] for e in Errors])}
These arise in your own process: in the client, the command line or the estimators.

{table(["Code", "Means"], [[f"`{e.name}`", e.meaning] for e in LocalErrors])}
## Warnings

A reply lists them under `warnings`, with the sentence as `message`. A preview also warns, under the error's own code,
of a label that training would refuse.

{table(["Code", "Means"], [[f"`{w.name}`", w.meaning] for w in Warnings])}"""
