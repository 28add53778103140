import io

import numpy as np
import orjson
import pytest

from app.errors import BadData, TooLarge
from app.model import file as model_format
from app.model import untrusted
from app.settings import MB
from tests.service import mixed_table
from tests.tabular import fit


def arrays_of(model):
    model_format.write(model, file := io.BytesIO())
    file.seek(0)
    return dict(np.load(file))


def imported(arrays, save=np.savez):
    save(file := io.BytesIO(), **arrays)
    return untrusted.read(file, 10 * MB)


@pytest.mark.parametrize("kernel", ["linear", "laplace"])
def test_every_array_is_checked(kernel):
    arrays = arrays_of(fit(mixed_table(), kernel=kernel))
    assert imported(arrays).facts.classes == ["A", "B", "C"]
    for name, array in arrays.items():
        wrong = [array.astype(object), np.full(array.shape, np.nan), np.stack([array, array])]
        wrong += [] if array.dtype == np.uint64 else [array[:-1]]  # any number of fingerprints will do
        for changed in wrong:
            with pytest.raises(BadData, match="damaged"):
                imported(arrays | {name: changed})


def test_a_newer_or_swollen_file_is_refused():
    arrays = arrays_of(fit(mixed_table()))
    newer = orjson.dumps(orjson.loads(arrays["manifest"].tobytes()) | {"format": 99})
    with pytest.raises(BadData, match="newer release"):
        imported(arrays | {"manifest": np.frombuffer(newer, np.uint8)})
    with pytest.raises(TooLarge):
        imported(arrays | {"array0": np.zeros(2 * MB)}, np.savez_compressed)
