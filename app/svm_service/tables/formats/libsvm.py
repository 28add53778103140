"""LIBSVM's sparse text: a label, then index:value for each cell that is not zero."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from svm_service.cells.batch import WIDEST
from svm_service.cells.numbers import LARGEST
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.svm.arrays import Entries, compressed
from svm_service.tables.batches import ArrowBatch, FileBatch, no_rows
from svm_service.tables.header import TableHead
from svm_service.tables.source import Source, lines_of
from svm_service.tables.table import Table

_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_ENTRY = rf"\d{{1,10}}:{_NUMBER}"
_LINE = re.compile(rf"(?:[^\s:,;]+|\d+(?:,\d+)+|{_ENTRY})(?:\s+qid:\d+)?(?:\s+\d+:\S+)*")
# "2026-09-01 08:00,71.0" looks like a label and an entry. This matches what follows the colon in such a line.
_AFTER_AN_HOUR = re.compile(r"[0-5]\d([^\d.eE].*)?")


class Libsvm(Table):
    format = "libsvm"
    unused_options = ("delimiter", "decimal", "sheet", "skip_rows")
    may_have_non_data_rows = False
    label_place = 0

    @classmethod
    def recognises(cls, source: Source) -> bool:
        lines = [line.partition("#")[0].strip() for line in source.first_text.split("\n", 50)[:50]]
        lines = list(filter(None, lines))
        values = re.findall(r"(?:^|\s)\d+:(\S+)", "\n".join(lines))
        are_times = all(map(_AFTER_AN_HOUR.fullmatch, values))
        has_query_ids = any(" qid:" in line for line in lines)
        are_times = are_times and not (values and (has_query_ids or _have_rising_indices(lines)))
        return not are_times and sum(bool(_LINE.fullmatch(line)) for line in lines) >= 0.6 * len(lines)

    def open(self) -> None:
        self.set_layout(TableHead(["label", "x"], 2, 1, [], []), decimal=".")
        first = next(self.read(), None)
        if first is None:
            raise no_rows()
        self.sample = [first.row(row, 2) for row in range(min(len(first), 20))]

    def read(self) -> Iterator[FileBatch]:
        line = 1
        for chunk in self.source.line_chunks():
            texts = pa.array(
                lines_of(re.sub(rb"#.*|\sqid:\d+", b"", chunk) if b"#" in chunk or b"q" in chunk else chunk)
            )
            texts = pc.ascii_trim_whitespace(texts)
            filled = np.flatnonzero(np.asarray(pc.binary_length(texts)))
            if len(filled):
                yield self._batch(texts.take(filled), line + filled)
            line += len(texts)

    def _batch(self, texts: pa.Array, lines: np.ndarray) -> FileBatch:
        parts = pc.extract_regex(texts, r"^(?P<label>[^\s:]+(?:\s+|$))?(?P<entries>.*)")
        rest = parts.field("entries")
        tokens = pc.ascii_split_whitespace(rest)
        rows = np.asarray(pc.list_parent_indices(tokens))
        tokens = tokens.flatten()
        is_filled = np.asarray(pc.binary_length(tokens)) > 0
        rows = rows[is_filled]
        tokens = tokens.filter(is_filled)

        def refuse(is_bad: np.ndarray, cause: str) -> None:
            if is_bad.any():
                at = int(is_bad.argmax())
                raise Errors.broken_row(f"Line {lines[rows[at]]} has {quoted([tokens[at].as_py()])}, {cause}.")

        refuse(~np.asarray(pc.match_substring_regex(tokens, f"^{_ENTRY}$")), "which is not INDEX:NUMBER")
        pairs = np.asarray(pc.split_pattern(tokens, ":").flatten().cast(pa.float64()))
        indices = pairs[::2].astype(np.int64)
        values = pairs[1::2]
        refuse((indices >= WIDEST) | (np.abs(values) > LARGEST), "which is too large")
        keys = rows * 2**31 + indices
        if (np.diff(keys) <= 0).any():
            refuse(~np.isin(np.arange(len(keys)), np.unique(keys, return_index=True)[1]), "whose index came before")
        vectors = compressed(Entries(rows, indices, values), (len(lines), WIDEST))
        vectors.sort_indices()
        return ArrowBatch(
            [pc.ascii_trim_whitespace(parts.field("label")), rest], lines, self.style, self.line_name, vectors
        )


def _have_rising_indices(lines: list[str]) -> bool:
    """What tells 1 1:35 2:20 from clock times: a number as the label, and then indices that rise from 0 or 1."""
    if not all(re.fullmatch(r"[-+\d.,]+(\s+(0|[1-9]\d*):[\d.]+)*", line) for line in lines):
        return False
    indices = [list(map(int, re.findall(r"\s(\d{1,10}):", line))) for line in lines]
    every = [index for row in indices for index in row]
    are_rising = all(row == sorted(set(row)) for row in indices)
    # Times in a table fill the same number of columns in each row, with hours that vary.
    are_columns = len(set(map(len, indices))) == 1 and len(set(map(tuple, indices))) > 1
    return bool(every) and are_rising and (max(every) > 24 or (min(every) <= 1 and not are_columns))
