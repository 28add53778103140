"""The file formats. Each is one file, and one entry below."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

from svm_service.errors.codes import Errors
from svm_service.errors.warnings import unused_notices
from svm_service.limits import MB, Cancellation, TableLimits
from svm_service.schemas.options import ReadOptions
from svm_service.tables.folders import PartFile
from svm_service.tables.formats.arff import Arff
from svm_service.tables.formats.arranged import arranged
from svm_service.tables.formats.arrow import Arrow
from svm_service.tables.formats.delimited import Delimited
from svm_service.tables.formats.json_rows import JsonRows
from svm_service.tables.formats.libsvm import Libsvm
from svm_service.tables.formats.parquet import Parquet
from svm_service.tables.formats.statistics import Statistics
from svm_service.tables.formats.xlsx import Xlsx
from svm_service.tables.parts import Parts
from svm_service.tables.source import PartFiles, Source, check_unpacked_size, parts_in
from svm_service.tables.table import Hints, Table

# A file is of the first format that recognises its content.
FORMATS: list[type[Table]] = [Xlsx, Parquet, Arrow, Statistics, JsonRows, Arff, Libsvm, Delimited]


def open_table(
    file: IO[bytes],
    options: ReadOptions,
    limits: TableLimits,
    hints: Hints | None = None,
    usual_encoding: str | None = None,
    cancellation: Cancellation | None = None,
    remembered: Mapping[str, Any] | None = None,
) -> Table:
    """Open a file in the format that `options` names, or else in the first that recognises it. A zip may hold parts.

    `hints` come with a file for a trained model. Its text is decoded once in advance, because a reply that is already
    streaming cannot report an encoding error.
    """
    files = parts_in(file)
    opener = partial(
        open_file,
        options=options,
        limits=limits,
        usual_encoding=usual_encoding,
        cancellation=cancellation,
        remembered=remembered,
        checks_encoding=hints is not None,
    )
    if not files.parts[0].name:
        return opener(file, hints=hints or Hints())
    check_unpacked_size(files.size, limits)
    return open_parts(files, opener, options.model_copy(update=remembered), hints or Hints())


def open_parts(files: PartFiles, opener: Callable[..., Table], options: ReadOptions, hints: Hints) -> Table:
    @contextmanager
    def opened(part: PartFile, part_hints: Hints) -> Iterator[Table]:
        with files.open(part) as file:
            yield arranged(opener(file, hints=part_hints), part, files.columns)

    return Parts(files.parts, opened, options, hints)


def open_file(
    file: IO[bytes],
    options: ReadOptions,
    limits: TableLimits,
    hints: Hints,
    usual_encoding: str | None = None,
    cancellation: Cancellation | None = None,
    remembered: Mapping[str, Any] | None = None,
    checks_encoding: bool = False,
) -> Table:
    """One file that holds no parts."""
    given = options
    options = options.model_copy(update=remembered)  # those that a model was trained with
    named = [kind for kind in FORMATS if kind.format == options.format]
    if options.format and not named:
        raise Errors.invalid_option(
            f"`format`: give one of {', '.join(kind.format for kind in FORMATS)}.", options=["format"]
        )
    source = Source(file, limits, options.encoding, usual_encoding, cancellation or Cancellation())
    kind = named[0] if named else next(kind for kind in FORMATS if kind.recognises(source))
    if checks_encoding and kind.is_text:
        deque(source.decoded(MB) if kind is JsonRows else source.line_chunks(), maxlen=0)
    table = kind(source, options, hints)
    for notice in unused_notices(given, table.unused_options, f"the file's format is {table.format}"):
        table.add_notice(notice)
    return table
