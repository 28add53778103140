"""The files of SPSS, Stata and SAS, through ReadStat. A column whose values all have labels holds those labels."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from svm_service.errors.codes import Errors
from svm_service.limits import MB
from svm_service.tables.formats.arrow import TypedTable
from svm_service.tables.records import check_width
from svm_service.tables.source import Source

# By the name of pyreadstat's function.
_SIGNATURES = {
    "sav": rb"\$FL[23]",
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01[\x00\x01]",
    "sas7bdat": rb"\x00{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_NO_ANSWER = re.compile(
    r"refus|don.?t know|no answer|not (applic|asked|stated)|missing|unknown|^(dk|na|n/a)$", re.IGNORECASE
)
_BYTES_PER_CELL = 50  # as a Python object


class Statistics(TypedTable):
    format = "statistics"

    @classmethod
    def recognises(cls, source: Source) -> bool:
        return any(re.match(signature, source.head) for signature in _SIGNATURES.values())

    def open_file(self) -> pa.Schema:
        import pyreadstat

        kind = next((name for name, signature in _SIGNATURES.items() if re.match(signature, self.source.head)), "sav")

        def read(**options: Any) -> Any:
            self.source.seekable.seek(0)
            try:
                return getattr(pyreadstat, f"read_{kind}")(self.source.seekable, output_format="dict", **options)
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
                raise ValueError(error) from None

        about = read(metadataonly=True)[1]
        check_width(about.number_columns, self.source.limits.max_columns)
        room = min(self.source.limits.whole_file_memory, 2 * self.source.limits.max_upload_mb * MB)
        most = int(room // (_BYTES_PER_CELL * max(about.number_columns, 1)))
        columns, about = ({}, about) if (about.number_rows or 0) > most else read(row_limit=most + 1)
        if about.number_rows > most:
            raise Errors.upload_too_large(
                f"Such a file is read whole, and may have {most:,} rows here. Save it as Parquet."
            )
        arrays = {}
        for place, (name, values) in enumerate(columns.items()):
            cells, is_labelled = _labelled(list(values), about.variable_value_labels.get(name, {}))
            self.category_places |= {place} if is_labelled else set()
            arrays[name] = _array(cells)
        self._table = pa.table(arrays)
        return self._table.schema

    def record_batches(self, rows: int) -> Iterator[pa.RecordBatch]:
        yield from self._table.to_batches(rows)


def _labelled(values: list[Any], labels: dict[Any, str]) -> tuple[list[Any], bool]:
    """Where only some values have labels, as the ends of a scale do, the numbers stay. Those for no answer go."""
    values = [None if value != value else value for value in values]
    if labels and {*values} - {None, ""} <= labels.keys():
        return [labels.get(value) for value in values], True
    absent = {value for value, label in labels.items() if _NO_ANSWER.search(label)}
    return [None if value in absent else value for value in values], False


def _array(cells: list[Any]) -> Any:
    """These programs keep whole numbers as floats."""
    array = pa.array(cells)
    with suppress(pa.ArrowInvalid):
        return array.cast(pa.int64()) if array.type == pa.float64() else array
    return array
