import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from svm_service.server.storage import file_store


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_store, "_BLOCK", 80_000)
        patch.setattr(file_store, "MB", 10_000)
        yield


CONTENT = np.random.default_rng(0).bytes(1_500_000)


@given(st.lists(st.tuples(st.integers(0, len(CONTENT) + 9), st.integers(-1, 200_000)), max_size=30))
def test_any_reads_give_the_objects_bytes(reads):
    file, plain = file_store.ranged_file(len(CONTENT), lambda start, end: CONTENT[start:end]), io.BytesIO(CONTENT)
    for start, count in reads:
        assert (file.seek(start), file.read(count)) == (plain.seek(start), plain.read(count))


@pytest.mark.parametrize(("group_rows", "most_requests"), [(2500, 110), (50_000, 2500)])
def test_parquet_is_fetched_about_once_however_far_apart_its_columns_lie(group_rows, most_requests):
    table = pa.table({f"v{k}": own for k, own in enumerate(np.random.default_rng(0).random((20, 50_000)))})
    pq.write_table(table, sink := io.BytesIO(), group_rows, use_dictionary=False, data_page_size=2000)
    content, sizes = sink.getvalue(), []

    def fetch(start, end):
        sizes.append(end - start)
        return content[start:end]

    file = pq.ParquetFile(file_store.ranged_file(len(content), fetch), buffer_size=10_000, pre_buffer=False)
    assert pa.Table.from_batches(file.iter_batches(1000, use_threads=False)) == table
    assert (sum(sizes) < 1.4 * len(content), len(sizes) <= most_requests) == (True, True), (sum(sizes), len(sizes))
