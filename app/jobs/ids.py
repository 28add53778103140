"""Job ids. Each ends in a checksum that depends on the service's identity, a number kept in its database.

The sweep can thus tell that a file belongs to this service even if the file's job was never recorded.
"""

import hashlib
import secrets


def new_id(identity: int) -> str:
    random_part = secrets.token_hex(10)
    return random_part + _checksum(random_part, identity)


def is_issued_by(job_id: str, identity: int) -> bool:
    return job_id[20:] == _checksum(job_id[:20], identity)


def _checksum(random_part: str, identity: int) -> str:
    return hashlib.sha256(f"{identity} {random_part}".encode()).hexdigest()[:12]
