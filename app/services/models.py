"""ModelService: the models in memory, kept in step with the registry on disk."""

import asyncio
import threading
import time
from contextlib import suppress

from app.codes.errors import Errors
from app.errors import Conflict, NotFound, Unavailable
from app.model.model import Model
from app.options import DEFAULT_MODEL
from app.services.served import ServedModel
from app.settings import MB, Settings
from app.storage import model_file
from app.storage.file_store import FileStore
from app.storage.registry import Registry, Version
from app.storage.signal import Signal

_Name = tuple[str, int | None]  # a model, and a version or else the active one
_UNCHECKED = b""
_DATABASE_PATIENCE = 3.0


class ModelService:
    """A name is looked up once, and trusted until any process on this machine signals a change."""

    def __init__(self, registry: Registry, file_store: FileStore, settings: Settings) -> None:
        self.registry = registry
        self._file_store = file_store
        self._budget = settings.model_cache_mb * MB
        self._changes = Signal(settings.run_dir / "models.signal")
        self._revision: int | None = None
        self._names: dict[_Name, tuple[bytes, ServedModel]] = {}
        self._loaded: dict[_Name, ServedModel] = {}
        self._lookups: dict[tuple[_Name, bytes], asyncio.Future[ServedModel]] = {}
        self._lock = threading.Lock()

    def in_memory(self, name: str, version: int | None) -> ServedModel | None:
        known = self._names.get((name, version))
        if known is None or known[0] != self._changes.read():
            return None
        known[1].used_at = time.monotonic()
        return known[1]

    async def get(self, name: str, version: int | None) -> ServedModel:
        """Loading happens in a thread, once however many requests wait for it."""
        if served := self.in_memory(name, version):
            return served
        key = ((name, version), self._changes.read())
        if key not in self._lookups:
            self._lookups[key] = asyncio.ensure_future(asyncio.to_thread(self._look_up, *key))
            self._lookups[key].add_done_callback(lambda _: self._lookups.pop(key))
        lookup = self._lookups[key]
        done, _ = await asyncio.wait([lookup], timeout=_DATABASE_PATIENCE)
        if (not done or isinstance(lookup.exception(), Unavailable)) and (served := self._last_known(*key)):
            return served
        return await asyncio.shield(lookup)

    async def to_answer_with(self, name: str, version: int | None) -> ServedModel:
        """As `get`, but a missing default model means that nothing was trained yet."""
        try:
            return await self.get(name, version)
        except NotFound as error:
            if error.code == Errors.unknown_model.name and name == DEFAULT_MODEL:
                detail = "No model named 'default' is trained yet. POST a CSV to /train, or name another with ?model=."
                raise Errors.not_trained(detail) from None
            raise

    def promote(self, name: str, version: int) -> None:
        found = self.registry.find(name, version)
        # Checked even if it is in memory: a damaged file must not replace a sound one.
        with model_file.opened(self._file_store, found):
            served = self._load(found)
        self.registry.promote(name, version)
        self._remember((name, None), _UNCHECKED, served)

    def forget(self, name: str, version: int | None) -> None:
        """Let go of a deleted version, or of all of a model's."""

        def is_deleted(served: ServedModel) -> bool:
            return served.name == name and version in (None, served.version)

        with self._lock:
            self._retain({key: served for key, served in self._loaded.items() if not is_deleted(served)})

    def notice_revision(self, revision: int) -> None:
        """Tell every process on this machine of a change, wherever it was made."""
        if revision != self._revision:
            self._changes.send()
            self._revision = revision

    def refresh(self) -> None:
        """Check the names in memory now, so that an outage later finds none that is out of date."""
        self.registry.ping()
        token = self._changes.read()
        for wanted in [name for name, (checked, _) in self._names.copy().items() if checked != token]:
            with suppress(NotFound, Conflict):
                found = self._ask_registry(wanted)
                if served := self._loaded.get((found.model, found.version)):
                    self._remember(wanted, token, served)

    def _look_up(self, wanted: _Name, token: bytes) -> ServedModel:
        _, served = self.find(wanted)
        self._remember(wanted, token, served)
        return served

    def _last_known(self, wanted: _Name, token: bytes) -> ServedModel | None:
        """What the name meant before the database failed. It stands until the database is back."""
        known = self._names.get(wanted)
        if served := known[1] if known else self._loaded.get(wanted):
            self._revision = None
            self._remember(wanted, token, served)
        return served

    def _remember(self, wanted: _Name, token: bytes, served: ServedModel) -> None:
        with self._lock:
            if (served.name, served.version) in self._loaded:
                self._names[wanted] = (token, served)

    def _ask_registry(self, wanted: _Name) -> Version:
        """Ask the registry, and forget whatever it contradicts."""
        try:
            found = self.registry.find(*wanted)
        except (NotFound, Conflict):
            with self._lock:
                self._names.pop(wanted, None)
                self._loaded.pop(wanted, None)
            raise
        with self._lock:
            if wanted in self._names and self._names[wanted][1].version != found.version:
                del self._names[wanted]
        return found

    def served(self, name: str, version: int | None = None) -> ServedModel:
        """As `get`, for a caller in a thread."""
        return self.find((name, version))[1]

    def find(self, wanted: _Name) -> tuple[Version, ServedModel]:
        found = self._ask_registry(wanted)
        try:
            return found, self._load(found)
        except Unavailable:
            # It may have been replaced and deleted between the two steps.
            if (again := self._ask_registry(wanted)).version == found.version:
                raise
            return again, self._load(again)

    def _load(self, found: Version) -> ServedModel:
        if served := self._loaded.get((found.model, found.version)):
            served.used_at = time.monotonic()
            return served
        return self._keep(found, model_file.load(self._file_store, found))

    def _keep(self, found: Version, model: Model) -> ServedModel:
        served = ServedModel(found.model, found.version, model)
        with self._lock:
            kept: dict[_Name, ServedModel] = {(found.model, found.version): served}
            room = self._budget - served.size
            for key, other in sorted(self._loaded.items(), key=lambda item: -item[1].used_at):
                if (room := room - other.size) >= 0:
                    kept.setdefault(key, other)
            self._retain(kept)
        return served

    def _retain(self, kept: dict[_Name, ServedModel]) -> None:
        self._loaded = kept
        self._names = {name: known for name, known in self._names.items() if (known[1].name, known[1].version) in kept}
