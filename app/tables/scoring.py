"""Scoring a CSV: the same table back, a block at a time, with the predictions added."""

import csv
import io
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from app.errors import quoted
from app.model.encoder import UNSEEN
from app.model.machine import Floats, vote
from app.model.model import Model
from app.options import ReadOptions
from app.settings import TableLimits
from app.tables import numbers
from app.tables.binding import bind, category_codes, layout_for
from app.tables.blocks import Block, BlockReader
from app.tables.table import Text

# Small, because a block's work holds the interpreter lock while other requests wait.
_BLOCK_CHARACTERS = 2**17
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
# The start of a cell that may be a formula; a plain negative number is passed over here.
_SUSPECT = re.compile(r"\0\s*(?:[=+@\t\r]|-(?![\d.]+\0))")


def as_text(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    starts = cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith(_FORMULA_STARTS)
    return f"'{cell}" if starts and cell.strip() != "-" and not numbers.is_number(cell) else cell


def _guarded(cells: list[str]) -> list[str]:
    return list(map(as_text, cells)) if _SUSPECT.search("\0" + "\0".join(cells) + "\0") else cells


class ScoredFile:
    """Checks the file when made, so that its errors come before the first byte of the reply."""

    def __init__(
        self, model: Model, file: IO[bytes], options: ReadOptions, limits: TableLimits,
        with_probabilities: bool, with_explanation: bool,
    ) -> None:  # fmt: skip
        model.check_can(with_probabilities, with_explanation)
        self.model, self.with_probabilities, self.with_explanation = model, with_probabilities, with_explanation
        self.layout = layout_for(model, file, options, limits)
        self.places = bind(model, self.layout).features
        self.layout.source.check_text()
        self.rows = 0
        # The file's own separator, so that its decimal commas stay numbers where it is opened.
        self.delimiter = self.layout.dialect.delimiter.replace(" ", ",")
        self.added = ["predicted_label", "predicted_score"]
        if with_probabilities:
            self.added += [f"probability_{name}" for name in model.facts.classes]
        if with_explanation:
            self.added += ["explanation_base", *(f"contribution_{name}" for name in model.encoder.names)]

    def __iter__(self) -> Iterator[bytes]:
        header = [*(self.layout.header or self.layout.names)]
        added = [*self.added, "prediction_error", "prediction_warning"]
        # A file that was scored before keeps its old predictions under another name.
        header = [f"earlier_{name}" if name in added else name for name in header]
        yield self._write([[as_text(name)] for name in header + added])
        for block in BlockReader(self.layout, _BLOCK_CHARACTERS):
            raw, errors = self._raw(block)
            doubts = self._doubts(raw, errors)
            for at in range(0, len(raw), self.model.block_rows):
                rows = slice(at, at + self.model.block_rows)
                given = [_guarded(column[rows].tolist()) for column in block.columns]
                yield self._write([*given, *self._answers(raw[rows], errors[rows]), doubts[rows]])
            self.rows += len(raw)

    def _raw(self, block: Block) -> tuple[Floats, list[str]]:
        raw = np.empty((len(block.lines), len(self.places)))
        errors = [""] * len(raw)
        for k, (feature, place) in enumerate(zip(self.model.encoder.features, self.places, strict=True)):
            text = Text.of(block.columns[place])
            if feature.type == "category":
                raw[:, k], _ = category_codes(feature, text)
                continue
            raw[:, k], words = text.numbers(self.layout)
            for row in np.flatnonzero(words).tolist():
                found = quoted([block.columns[place][row]])
                errors[row] = errors[row] or f"Line {block.lines[row]}: {feature.name!r} must be a number, not {found}."
        for row, fault in block.faults.items():
            errors[row] = f"Line {block.lines[row]} {fault}."
        return raw, errors

    def _doubts(self, raw: Floats, errors: list[str]) -> list[str]:
        """What JSON replies give as warnings, row by row."""
        encoder, doubts = self.model.encoder, [""] * len(raw)
        unseen = np.zeros(raw.shape, dtype=bool)
        unseen[:, encoder.categories] = raw[:, encoder.categories] == UNSEEN
        kinds = {"Filled in": np.isnan(raw), "Unseen category in": unseen, "Far out of range in": encoder.is_far(raw)}
        for kind, flags in kinds.items():
            for row in np.flatnonzero(flags.any(axis=1)).tolist():
                names = quoted([encoder.names[k] for k in flags[row].nonzero()[0].tolist()])
                doubts[row] = "" if errors[row] else f"{doubts[row]} {kind} {names}.".lstrip()
        return doubts

    def _answers(self, raw: Floats, errors: list[str]) -> list[list[str]]:
        model = self.model
        X = model.encoder.encode(raw)
        with np.errstate(all="ignore"):
            decisions = model.machine.decide(X)
        for row in np.flatnonzero(~np.isfinite(decisions).all(axis=1)).tolist():
            errors[row], decisions[row] = "The values are too large to score.", 0.0
        winners, scores = vote(decisions, len(model.facts.classes))
        figures = [scores]
        if self.with_probabilities:
            figures += list(model.probabilities(decisions, winners).T)
        if self.with_explanation:
            base, contributions, _ = model.explain(X, decisions, winners)
            figures += [base, *contributions.T]
        labels = [as_text(name) for name in model.facts.classes]
        columns = [[labels[winner] for winner in winners.tolist()], *map(self._spell, figures)]
        for row, error in enumerate(errors):
            if error:
                for column in columns:
                    column[row] = ""
        return [*columns, errors]

    def _spell(self, values: Floats) -> list[str]:
        texts = list(map(repr, values.tolist()))
        return texts if self.layout.decimal == "." else [text.replace(".", ",") for text in texts]

    def _write(self, columns: list[list[Any]]) -> bytes:
        out = io.StringIO()
        writer = csv.writer(out, delimiter=self.delimiter, lineterminator="\n")
        writer.writerows(zip(*columns, strict=True))
        return out.getvalue().encode()
