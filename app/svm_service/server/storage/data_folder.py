"""The data folder, which belongs to its owner alone, and the admin key that it may hold."""

import os
import secrets
import shlex
import stat
import sys
from contextlib import suppress
from pathlib import Path

import structlog
from filelock import FileLock

from svm_service.errors.codes import LocalErrors
from svm_service.server.storage.database import FILE_NAME
from svm_service.server.storage.file_store import MODELS, PASSES, UPLOADS
from svm_service.server.storage.keys import PREFIX

KEY_FILE = "admin.key"
_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_log = structlog.get_logger()


def prepare_data_folder(folder: Path) -> None:
    """Every process that stores anything starts here. What an earlier release left open to others is closed."""
    if sys.platform == "win32":
        raise LocalErrors.unsupported_system("The service does not run on Windows. Use WSL, or the container.")
    os.umask(_OTHERS)
    folder.mkdir(parents=True, exist_ok=True)
    below = (path for name in (MODELS, UPLOADS, PASSES, "run") for path in (folder / name).glob("**/*"))
    own = [folder / name for name in (MODELS, UPLOADS, PASSES, "run")] + list(folder.glob(f"{FILE_NAME}*"))
    for path in (folder, *own, *below):
        # A mounted volume may be another user's, and a folder such as /tmp is everyone's.
        with suppress(OSError):
            if (mode := path.stat().st_mode) & _OTHERS and not mode & stat.S_ISVTX:
                path.chmod(mode & ~_OTHERS)


def admin_key(folder: Path) -> str:
    """The one for a service that others can reach, and that was given none. It is made at the first need."""
    path = folder.absolute() / KEY_FILE
    with FileLock(folder / "run" / "key.lock"):
        if not (path.exists() and path.read_text().strip()):
            path.write_text(f"{PREFIX}{secrets.token_urlsafe(32)}\n")
    _log.warning(
        "others can reach this address, so requests need the admin key in this file; SVM_OPEN=true does without",
        file=str(path),
        use=f'curl -H "Authorization: Bearer $(cat {shlex.quote(str(path))})" ...',
        in_docker=f'curl -H "Authorization: Bearer $(docker exec CONTAINER cat {shlex.quote(str(path))})" ...',
    )
    return path.read_text().strip()
