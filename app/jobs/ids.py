"""Job ids. Each ends in a mark of its service, which proves whose a file is even if its job was never recorded."""

import hashlib
import secrets


def new_id(identity: int) -> str:
    start = secrets.token_hex(10)
    return start + _mark(start, identity)


def is_marked(job_id: str, identity: int) -> bool:
    return job_id[20:] == _mark(job_id[:20], identity)


def _mark(start: str, identity: int) -> str:
    return hashlib.sha256(f"{identity} {start}".encode()).hexdigest()[:12]
