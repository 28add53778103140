"""ModelService: the models in memory, kept in step with the registry on disk."""

import asyncio
import threading
import time
from contextlib import suppress
from typing import Any

from app.errors import Conflict, NotFound, Unavailable
from app.model.machine import KernelMachine, class_pairs
from app.model.model import Model
from app.model.plot import project
from app.options import DEFAULT_MODEL
from app.schemas import Description, FeatureInfo, Plot, Report
from app.services.rows import RowReader
from app.settings import MB, Settings
from app.storage import model_file
from app.storage.blobs import Blobs
from app.storage.registry import Registry, Version
from app.storage.signal import Signal

_Name = tuple[str, int | None]  # a model, and a version or else the active one
_BYTES_PER_TERM = 2000  # names, statistics and look-up tables


class Served:
    """One version in memory."""

    def __init__(self, name: str, version: int, model: Model) -> None:
        self.name, self.version, self.model = name, version, model
        self.reader, self.used_at = RowReader(model), time.monotonic()
        numbers = sum(getattr(part, "nbytes", 0) for part in (*vars(model.machine).values(), model.sample))
        # Kernel machines keep a second, lifted copy of their vectors.
        self.size = 2 * numbers + _BYTES_PER_TERM * (len(model.columns) + len(model.encoder.terms) + 10)
        vectors = len(model.machine.vectors) if isinstance(model.machine, KernelMachine) else 0
        self.work_per_row = len(model.encoder.terms) * (vectors + len(model.machine.bias))

    @property
    def identity(self) -> dict[str, Any]:
        return {"model": self.name, "version": self.version}

    def held_out_report(self) -> Report:
        if self.model.held_out is None:
            raise Conflict(
                "no_held_out_rows",
                f"Version {self.version} of {self.name!r} was trained on every row. POST a labelled CSV to /accuracy.",
            )
        return Report(**self.identity, **dict(self.model.held_out))

    def plot(self, first: str | None, second: str | None) -> Plot:
        return Plot(**self.identity, **project(self.model, first, second))


class ModelService:
    """A name is looked up once, and trusted until any process on this machine signals a change."""

    def __init__(self, registry: Registry, blobs: Blobs, settings: Settings) -> None:
        self.registry, self._blobs = registry, blobs
        self._budget = settings.model_cache_mb * MB
        self._changes = Signal(settings.run_dir / "models.signal")
        self._revision: int | None = None
        self._names: dict[_Name, tuple[bytes, Served]] = {}
        self._loaded: dict[_Name, Served] = {}
        self._lookups: dict[tuple[_Name, bytes], asyncio.Future[Served]] = {}
        self._lock = threading.Lock()

    def in_memory(self, name: str, version: int | None) -> Served | None:
        known = self._names.get((name, version))
        if known is None or known[0] != self._changes.read():
            return None
        known[1].used_at = time.monotonic()
        return known[1]

    async def get(self, name: str, version: int | None) -> Served:
        """Loading happens in a thread, once however many requests wait for it."""
        if served := self.in_memory(name, version):
            return served
        key = ((name, version), self._changes.read())
        if key not in self._lookups:
            self._lookups[key] = asyncio.ensure_future(asyncio.to_thread(self._look_up, *key))
            self._lookups[key].add_done_callback(lambda _: self._lookups.pop(key))
        return await asyncio.shield(self._lookups[key])

    async def to_answer_with(self, name: str, version: int | None) -> Served:
        """As `get`, but a missing default model means that nothing was trained yet."""
        try:
            return await self.get(name, version)
        except NotFound as error:
            if error.code == "unknown_model" and name == DEFAULT_MODEL:
                detail = "No model named 'default' is trained yet. POST a CSV to /train, or name another with ?model=."
                raise Conflict("not_trained", detail) from None
            raise

    def describe(self, name: str, version: int | None) -> Description:
        found, served = self._find_and_load(name, version)
        self.catch_up()
        model, classes = served.model, served.model.facts.classes
        return Description(
            **served.identity,
            **dict(model.facts),
            **model.linear_form(),
            active=found.active,
            created_at=found.created_at,
            features=[FeatureInfo(name=feature.name, type=feature.type) for feature in model.encoder.features],
            pairs=[(classes[earlier], classes[later]) for earlier, later in class_pairs(len(classes))],
        )

    def promote(self, name: str, version: int) -> None:
        self._find_and_load(name, version)  # a damaged file must not replace a sound one
        self.registry.promote(name, version)
        self._changes.send()

    def delete(self, name: str, version: int | None) -> None:
        keys = self.registry.delete(name, version)
        self._changes.send()
        for key in keys:
            self._blobs.discard(key)

    def catch_up(self) -> None:
        """Notice what workers and other machines changed. Call it before telling anyone of such a change."""
        revision = self.registry.revision()
        if revision != self._revision:
            self._changes.send()
            self._revision = revision

    def _look_up(self, wanted: _Name, token: bytes) -> Served:
        try:
            _, served = self._find_and_load(*wanted)
        except Unavailable as error:
            known = self._names.get(wanted)
            if error.code != "storage_unavailable" or not (kept := known[1] if known else self._loaded.get(wanted)):
                raise
            # Keep predicting through the outage, and look again once it is over.
            served, self._revision = kept, None
        except (NotFound, Conflict):
            with self._lock:
                self._names.pop(wanted, None)
                self._loaded.pop(wanted, None)
            raise
        with self._lock:
            if (served.name, served.version) in self._loaded:
                self._names[wanted] = (token, served)
        return served

    def _find_and_load(self, name: str, version: int | None) -> tuple[Version, Served]:
        found = self.registry.find(name, version)
        with suppress(Unavailable):
            return found, self._load(found)
        # It may have been replaced and deleted between the two steps.
        found = self.registry.find(name, version)
        return found, self._load(found)

    def _load(self, found: Version) -> Served:
        if served := self._loaded.get((found.model, found.version)):
            served.used_at = time.monotonic()
            return served
        served = Served(found.model, found.version, model_file.load(self._blobs, found)[0])
        with self._lock:
            kept: dict[_Name, Served] = {(found.model, found.version): served}
            room = self._budget - served.size
            for key, other in sorted(self._loaded.items(), key=lambda item: -item[1].used_at):
                if (room := room - other.size) >= 0:
                    kept.setdefault(key, other)
            self._loaded = kept
            self._names = {
                name: known for name, known in self._names.items() if (known[1].name, known[1].version) in kept
            }
        return served
