"""Exporting a version, and making one without training: by import, or with a new threshold."""

from contextlib import suppress
from dataclasses import replace
from typing import IO

from svm_service.errors import ServiceError
from svm_service.model import file as model_format
from svm_service.model import untrusted
from svm_service.model.compatibility import replacement_notices
from svm_service.model.model import Model
from svm_service.model.threshold import with_threshold
from svm_service.schemas import Notice, Versioned
from svm_service.schemas.options import Goal, VersionRef
from svm_service.server.callers import Author
from svm_service.server.jobs.ledger import Ledger
from svm_service.server.services.models import ModelService, source_of
from svm_service.server.storage import model_file
from svm_service.server.storage.file_store import FileStore


class VersionService:
    def __init__(self, models: ModelService, ledger: Ledger, file_store: FileStore) -> None:
        self._models = models
        self._ledger = ledger
        self._file_store = file_store

    def move_threshold(self, name: str, version: VersionRef, goal: Goal, activate: bool, author: Author) -> int:
        found, served = self._models.find((name, version))
        return self._add(name, with_threshold(served.model, goal), activate, found.version, author)

    def export(self, name: str, version: int | None, file: IO[bytes]) -> None:
        """Write a version as a model file that records its name and number."""
        found, served = self._models.find((name, version))
        facts = served.model.facts
        origin = Versioned(model=name, version=found.version)
        source = source_of(facts, found).model_copy(update={"exported_from": origin})
        model_format.write(replace(served.model, facts=facts.model_copy(update={"source": source})), file)

    def import_file(
        self, name: str, file: IO[bytes], max_bytes: int, activate: bool, author: Author
    ) -> tuple[int, list[Notice]]:
        """The new version, and warnings about the one that it replaces."""
        model = untrusted.read(file, max_bytes)
        notices = []
        if activate:
            with suppress(ServiceError):  # there may be none
                old = self._models.served(name)
                notices = replacement_notices(model, old.model, old.version)
        return self._add(name, model, activate, None, author), notices

    def _add(self, name: str, model: Model, activate: bool, parent: int | None, author: Author) -> int:
        file_id = self._ledger.new_id()
        key, sha256 = model_file.save(self._file_store, file_id, model)
        columns = {"job_id": file_id, "key": key, "sha256": sha256, "summary": model.summary()}
        return self._models.registry.add(name, columns, activate, parent, author)
