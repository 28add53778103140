"""Exporting a version, and making one without training: by import, or with a new threshold."""

from contextlib import suppress
from typing import IO

from svm_service.errors import ServiceError
from svm_service.errors.warnings import Warnings, without_cells
from svm_service.model.threshold import with_threshold
from svm_service.schemas import Notice, Versioned
from svm_service.schemas.options import Goal, VersionRef
from svm_service.scoring import any_model
from svm_service.scoring.guard import held_back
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
        return self._add(name, with_threshold(any_model.for_rows(served).model, goal), activate, found.version, author)

    def export(self, name: str, version: int | None, file: IO[bytes], may_see_rows: bool) -> None:
        """Write a version as a model file that records its name and number."""
        found, served = self._models.find((name, version))
        facts = served.model.facts
        origin = Versioned(model=name, version=found.version)
        source = source_of(facts, found).model_copy(update={"exported_from": origin})
        warnings = facts.warnings if may_see_rows else list(map(without_cells, facts.warnings))
        facts = facts.model_copy(update={"source": source, "warnings": warnings})
        any_model.export(served.model, facts, may_see_rows, file)

    def import_file(
        self, name: str, file: IO[bytes], max_bytes: int, rule: str, author: Author
    ) -> tuple[int, list[Notice]]:
        """The new version, and warnings about the active one. `rule` is the option `activate`."""
        model = any_model.read_untrusted(file, max_bytes)
        notices = []
        reasons = []
        with suppress(ServiceError):  # no version may be active, or its file may be damaged
            old = self._models.find((name, None))[1] if rule != "never" else None
            if old and rule == "unless_broken":
                reasons = any_model.signs_of_breakage(model, old.model, old.version)
            if old and not reasons:
                notices = any_model.replacement_notices(model, old.model, old.version)
        if reasons:
            model.facts.warnings += [n for n in map(Warnings.suspect_table, reasons) if n not in model.facts.warnings]
            notices = [Warnings.not_promoted(held_back(reasons))]
        return self._add(name, model, rule != "never" and not reasons, None, author), notices

    def _add(self, name: str, model: any_model.AnyModel, activate: bool, parent: int | None, author: Author) -> int:
        file_id = self._ledger.new_id()
        key, sha256 = model_file.save(self._file_store, file_id, model)
        columns = {"job_id": file_id, "key": key, "sha256": sha256, "summary": model.summary()}
        return self._models.registry.add(name, columns, activate, parent, author)
