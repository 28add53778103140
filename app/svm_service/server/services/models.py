"""The models in memory, kept in step with the registry on every machine, and their descriptions."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import orjson

from svm_service.errors import BadData, Conflict, NotFound, Unavailable, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import without_cells
from svm_service.limits import MB
from svm_service.model.compatibility import shadow_notices
from svm_service.model.inspection import describes_weights, weight_blocks, weight_fields
from svm_service.model.model import Model
from svm_service.schemas import Alias, Description, Facts, Notice, Source
from svm_service.schemas.options import DEFAULT_MODEL, SHADOW, ModelChoice, VersionRef
from svm_service.scoring import any_model
from svm_service.scoring.any_model import AnyModel, AnyServed, for_rows
from svm_service.scoring.served import ServedModel
from svm_service.server.callers import SERVICE, Author, Caller
from svm_service.server.settings import Settings
from svm_service.server.storage import model_file
from svm_service.server.storage.database import ChangeToken
from svm_service.server.storage.file_store import FileStore
from svm_service.server.storage.registry import Registry, Version

_ModelRef = tuple[str, VersionRef]  # a model's name and a version
_UNCHECKED = b""  # equals no change token, so the next request looks the name up again
_LOOKUP_TIMEOUT_SECONDS = 3.0  # after which a cached model is served unchecked


class ModelService:
    """A cache of models. A name is looked up once, and trusted until any process on this machine signals a change."""

    def __init__(self, registry: Registry, file_store: FileStore, settings: Settings) -> None:
        self.registry = registry
        self._file_store = file_store
        self._max_bytes = settings.model_cache_mb * MB
        self._changes = ChangeToken(settings.run_dir / "models.signal")
        self._revision: int | None = None
        self._resolved: dict[_ModelRef, tuple[bytes, AnyServed]] = {}  # with the change token at the lookup
        self._loaded: dict[_ModelRef, AnyServed] = {}  # an LRU cache, by exact version
        self._only_demo_at: bytes | None = None  # the token at which there was no other model
        self._pending_lookups: dict[tuple[_ModelRef, bytes], asyncio.Future[AnyServed]] = {}
        self._lock = threading.Lock()

    def in_memory(self, name: str, version: VersionRef) -> AnyServed | None:
        known = self._resolved.get((name, version))
        if known is None or known[0] != self._changes.read():
            return None
        known[1].used_at = time.monotonic()
        return known[1]

    async def get(self, name: str, version: VersionRef) -> ServedModel:
        """For a route that takes rows."""
        return for_rows(await self.get_any(name, version))

    async def get_any(self, name: str, version: VersionRef) -> AnyServed:
        """The model, from the cache if possible. Concurrent requests share one load, which runs in a thread."""
        if served := self.in_memory(name, version):
            return served
        key = ((name, version), self._changes.read())
        if key not in self._pending_lookups:
            self._pending_lookups[key] = asyncio.ensure_future(asyncio.to_thread(self._look_up, *key))
            self._pending_lookups[key].add_done_callback(lambda _: self._pending_lookups.pop(key))
        lookup = self._pending_lookups[key]
        done, _ = await asyncio.wait([lookup], timeout=_LOOKUP_TIMEOUT_SECONDS)
        if (not done or isinstance(lookup.exception(), Unavailable)) and (served := self._last_known(*key)):
            return served
        return await asyncio.shield(lookup)

    async def _get_for_prediction(self, name: str, version: VersionRef) -> AnyServed:
        """As `get`, but a missing default model means that nothing was trained yet."""
        try:
            return await self.get_any(name, version)
        except NotFound as error:
            if error.code == Errors.unknown_model.name and name == DEFAULT_MODEL:
                detail = "No model named 'default' is trained yet. POST a CSV to /train, or name another with ?model=."
                raise Errors.not_trained(detail) from None
            raise

    def _check_is_meant(self, demo: AnyServed, caller: Caller) -> None:
        """For a request that named no model and reached the demo: it must not answer in place of a user's model."""
        token = self._changes.read()
        with suppress(Unavailable):
            if self.registry.list_models(SERVICE, 1, 0).total <= 1:
                self._only_demo_at = token
            elif names := [it.model for it in self.registry.list_models(caller, 21, 0).items if it.model != demo.name]:
                raise Errors.model_not_named(
                    f"This request names no `model`, and 'default' is only the iris demo. Name one of "
                    f"{quoted(names, 20)}, or model=default for the demo."
                )

    def is_surely_meant(self, served: AnyServed, choice: ModelChoice) -> bool:
        """Without asking the database."""
        is_named = "model" in choice.model_fields_set
        return is_named or not served.is_demo or self._changes.read() == self._only_demo_at

    async def chosen(self, choice: ModelChoice, caller: Caller) -> AnyServed:
        """The version that a prediction or a score is asked of."""
        served = await self._get_for_prediction(choice.model, choice.version)
        if not self.is_surely_meant(served, choice):
            await asyncio.to_thread(self._check_is_meant, served, caller)
        return served

    def promote(self, name: str, version: VersionRef, author: Author) -> int:
        served = self._checked(name, version)
        self.registry.promote(name, served.version, author)
        self._cache_lookup((name, None), _UNCHECKED, served)
        return served.version

    def set_alias(self, name: str, alias: str, version: VersionRef, author: Author) -> Alias:
        served = self._checked(name, version)
        if alias == SHADOW:
            for_rows(served)
        named = self.registry.set_alias(name, alias, served.version, author)
        self._cache_lookup((name, alias), _UNCHECKED, served)
        if alias == SHADOW:
            with suppress(Conflict, BadData):  # no version may be active, or a forecast
                named.warnings = shadow_notices(for_rows(served).model, self.served(name).model)
        return named

    def _checked(self, name: str, version: VersionRef) -> AnyServed:
        """The file is checked even if it is in memory: a damaged one must not replace a good one."""
        found = self.registry.find(name, version)
        with model_file.opened(self._file_store, found):
            return self._load(found)

    def forget(self, name: str, version: int | None) -> None:
        """Evict a deleted version, or with None all versions of the model."""

        def is_deleted(served: AnyServed) -> bool:
            return served.name == name and version in (None, served.version)

        with self._lock:
            self._evict_all_but({key: served for key, served in self._loaded.items() if not is_deleted(served)})

    def on_revision(self, revision: int) -> None:
        """If the database's revision counter has changed, invalidate the lookups of every process on this machine."""
        if revision != self._revision:
            self._changes.renew()
            self._revision = revision

    def refresh(self) -> None:
        """Revalidate the cached lookups now, so that a later outage does not fall back on a stale one."""
        self.registry.ping()
        token = self._changes.read()
        for ref in [name for name, (checked, _) in self._resolved.copy().items() if checked != token]:
            with suppress(NotFound, Conflict):
                found = self._ask_registry(ref)
                if served := self._loaded.get((found.model, found.version)):
                    served.shadow = _shadow_of(found)
                    self._cache_lookup(ref, token, served)

    def _look_up(self, ref: _ModelRef, token: bytes) -> AnyServed:
        found, served = self.find(ref)
        served.shadow = _shadow_of(found)
        self._cache_lookup(ref, token, served)
        return served

    def _last_known(self, ref: _ModelRef, token: bytes) -> AnyServed | None:
        """The cached model for this name, to serve during an outage. It is trusted until the database is back."""
        known = self._resolved.get(ref)
        if served := known[1] if known else self._loaded.get(ref):
            self._revision = None
            self._cache_lookup(ref, token, served)
        return served

    def _cache_lookup(self, ref: _ModelRef, token: bytes, served: AnyServed) -> None:
        with self._lock:
            if (served.name, served.version) in self._loaded:
                self._resolved[ref] = (token, served)

    def _ask_registry(self, ref: _ModelRef) -> Version:
        """Look the name up in the registry, and evict any cached entry that disagrees."""
        try:
            found = self.registry.find(*ref)
        except (NotFound, Conflict):
            with self._lock:
                self._resolved.pop(ref, None)
                self._loaded.pop(ref, None)
            raise
        with self._lock:
            if ref in self._resolved and self._resolved[ref][1].version != found.version:
                del self._resolved[ref]
        return found

    def served(self, name: str, version: VersionRef = None) -> ServedModel:
        """As `get`, for a caller in a thread."""
        return for_rows(self.find((name, version))[1])

    def find(self, ref: _ModelRef) -> tuple[Version, AnyServed]:
        found = self._ask_registry(ref)
        try:
            return found, self._load(found)
        except Unavailable:
            # It may have been replaced and deleted between the two steps.
            if (again := self._ask_registry(ref)).version == found.version:
                raise
            return again, self._load(again)

    def _load(self, found: Version) -> AnyServed:
        if served := self._loaded.get((found.model, found.version)):
            served.used_at = time.monotonic()
            return served
        return self._add_to_cache(found, model_file.load(self._file_store, found))

    def _add_to_cache(self, found: Version, model: AnyModel) -> AnyServed:
        """Cache the model, and evict the least recently used ones that no longer fit."""
        served = any_model.served(found.model, found.version, model)
        with self._lock:
            kept: dict[_ModelRef, AnyServed] = {(found.model, found.version): served}
            room = self._max_bytes - served.size
            for key, other in sorted(self._loaded.items(), key=lambda item: -item[1].used_at):
                if (room := room - other.size) >= 0:
                    kept.setdefault(key, other)
            self._evict_all_but(kept)
        return served

    def _evict_all_but(self, kept: dict[_ModelRef, AnyServed]) -> None:
        """Evict every model but these, and the lookups that point to the evicted ones."""
        self._loaded = kept
        self._resolved = {
            name: known for name, known in self._resolved.items() if (known[1].name, known[1].version) in kept
        }


def _shadow_of(found: Version) -> int | None:
    shadow = found.model_aliases.get(SHADOW)
    return shadow if found.active and shadow != found.version else None


def source_of(facts: Facts, found: Version) -> Source:
    """Where a version came from. A model file of format 1 does not name its job, so the registry supplies that."""
    return Source(job=found.job_id) if facts.source == Source() else facts.source


def description_of(served: AnyServed, found: Version, notices: list[Notice]) -> Description:
    """Without W. `notices` are added to the model's own warnings."""
    facts = served.model.facts
    return served.description(
        source=source_of(facts, found),
        warnings=facts.warnings + notices,
        active=found.active,
        aliases=found.aliases,
        created_at=found.created_at,
    )


def describe(
    served: AnyServed, found: Version, with_weights: bool, notices: list[Notice], may_see_rows: bool
) -> Iterator[bytes]:
    """Yield the description's JSON in pieces."""
    model = served.model
    description = description_of(served, found, notices)
    if not may_see_rows:
        description.warnings = list(map(without_cells, description.warnings))
    text = description.model_dump_json().encode()
    if not (with_weights and isinstance(model, Model) and describes_weights(model)):
        yield text
        return
    yield b'%b,%b,"W":' % (text[:-1], orjson.dumps(weight_fields(model))[1:-1])
    opening = b"["
    for block in weight_blocks(model):
        yield opening + orjson.dumps(block, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
        opening = b","
    yield b"]}"
