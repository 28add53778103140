import hashlib

import numpy as np
import pytest

from svm_service.errors import Unavailable
from svm_service.server.settings import Settings
from svm_service.server.storage import model_file
from svm_service.server.storage.file_store import FileStore


def test_a_newer_model_file_is_refused(tmp_path):
    arrays = {"manifest": np.frombuffer(b'{"format": 99}', np.uint8)}
    np.savez(tmp_path / "newer.npz", **arrays)
    sha256 = hashlib.sha256((tmp_path / "newer.npz").read_bytes()).hexdigest()
    with pytest.raises(Unavailable, match="newer release"):
        model_file.load(
            FileStore(Settings(data_dir=tmp_path)),
            model_file.ModelFile(model="m", version=1, key="newer.npz", sha256=sha256),
        )
