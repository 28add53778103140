"""A table that the service makes itself, such as a forecast, in the formats of a scored one."""

import io
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from svm_service.limits import TableLimits
from svm_service.schemas.options import ReadOptions
from svm_service.tables.formats import open_table
from svm_service.tables.writers import WRITERS, Part


def write_table(given: dict[str, pa.Array], added: dict[str, pa.Array], output: str) -> Iterator[bytes]:
    """`given` holds the columns whose names may be a user's. They go by way of a file, which is what a writer takes."""
    pq.write_table(pa.table(given), file := io.BytesIO())
    table = open_table(file, ReadOptions(header=True), TableLimits(max_upload_mb=2**30))

    def parts() -> Iterator[Part]:
        start = 0
        for batch in table.read():
            yield Part(batch, {name: column.slice(start, len(batch)) for name, column in added.items()})
            start += len(batch)

    return WRITERS[output](table, None, set()).write(parts())
