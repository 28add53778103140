"""Named keys. The database holds their hashes, and each process a copy, so that a request never waits for it."""

import hashlib
import secrets
import threading
from datetime import UTC, datetime

import sqlalchemy as sa

from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.schemas import Key, NewKey, Page, Role
from svm_service.server.callers import Author, Caller
from svm_service.server.storage.database import Database, count_rows, increment_counter
from svm_service.server.storage.history import record
from svm_service.server.storage.schema import keys

PREFIX = "svm_"  # so that people and secret scanners know such a key


def digest_of(secret: bytes) -> bytes:
    """A key is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(secret).digest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._revision: int | None = None
        self._lock = threading.Lock()  # so that an older copy never replaces a newer one
        self.callers: dict[bytes, Caller] = {}  # by digest

    def refresh(self) -> None:
        """Copy the keys again if anything has changed. In an outage this raises, and the last copy stays."""
        with self._lock:
            revision = self._database.counters()["revision"]
            if revision == self._revision:
                return
            with self._database.connect() as connection:
                rows = connection.execute(sa.select(keys)).all()
            self.callers = {
                bytes.fromhex(row.sha256): Caller(
                    row.name,
                    row.role,
                    tuple(row.models),
                    None if row.role == "admin" else tuple(row.paths),
                    is_stored=True,
                )
                for row in rows
            }
            self._revision = revision

    def create(self, name: str, role: Role, models: list[str], paths: list[str], author: Author) -> NewKey:
        secret = PREFIX + secrets.token_urlsafe(32)
        key = Key(name=name, role=role, models=models, paths=paths, created_at=datetime.now(UTC))
        with self._database.write() as connection:
            if count_rows(connection, sa.select(keys).where(sa.func.lower(keys.c.name) == name.lower())):
                raise Errors.key_exists(f"There is a key {name!r} already. Revoke it, or choose another name.")
            connection.execute(sa.insert(keys).values(**dict(key), sha256=digest_of(secret.encode()).hex()))
            increment_counter(connection, "revision")
            reach = f" and the paths {quoted(paths, 99)}" * bool(paths)
            detail = f"Made the {role} key {name!r}, for {quoted(models, 99)}{reach}."
            record(connection, author, "create_key", detail)
        self.refresh()
        return NewKey(**dict(key), key=secret)

    def revoke(self, name: str, author: Author, keeps_an_admin: bool) -> None:
        def revoke(connection: sa.Connection) -> None:
            if not (name.isprintable() and connection.execute(sa.delete(keys).filter_by(name=name)).rowcount):
                raise Errors.unknown_key(f"There is no key {quoted([name])}. GET /keys lists them.")
            if keeps_an_admin and not count_rows(connection, sa.select(keys).filter_by(role="admin")):
                raise Errors.last_admin_key("This is the only admin key. Make another first, or set SVM_API_KEY.")
            increment_counter(connection, "revision")
            record(connection, author, "revoke_key", f"Revoked the key {name!r}.")

        self._database.write_on_any_disk(revoke)
        self.refresh()

    def page(self, limit: int, offset: int) -> Page[Key]:
        query = sa.select(keys)
        with self._database.connect() as connection:
            rows = connection.execute(query.order_by(keys.c.name).limit(limit).offset(offset)).mappings()
            items = list(map(Key.model_validate, rows))
            return Page(items=items, total=count_rows(connection, query), limit=limit, offset=offset)
