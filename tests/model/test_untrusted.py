import io
import json

import numpy as np
import orjson
import pytest

from svm_service.errors import BadData, TooLarge
from svm_service.limits import MB
from svm_service.model import file as model_format
from svm_service.scoring.any_model import read_untrusted
from tests.service import mixed_table
from tests.tabular import fit


def arrays_of(model):
    model_format.write(model, file := io.BytesIO())
    file.seek(0)
    return dict(np.load(file))


def imported(arrays, save=np.savez):
    save(file := io.BytesIO(), **arrays)
    return read_untrusted(file, 10 * MB)


def of_any_length(arrays):
    """The names of the arrays that list rows, and have no other to agree with."""
    manifest = json.loads(arrays["manifest"].tobytes())
    sureness = manifest["task"]["sureness"]
    lists = [manifest["trained_on"], sureness["out_of_fold"], sureness["held_out"], sureness["familiarity"]["examples"]]
    return {array["$array"] for array in lists}


@pytest.mark.parametrize("kernel", ["linear", "laplace"])
def test_every_array_is_checked(kernel):
    arrays = arrays_of(fit(mixed_table(), kernel=kernel))
    assert imported(arrays).facts.classes == ["A", "B", "C"]
    for name, array in ((name, array) for name, array in arrays.items() if array.size):
        wrong = [array.astype(object), np.full(array.shape, np.nan), np.stack([array, array])]
        wrong += [] if name in of_any_length(arrays) else [array[:-1]]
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
