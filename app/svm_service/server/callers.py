"""Who makes a request, and which models they may know of."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.schemas import Role

ALL_MODELS = "*"


class Author(NamedTuple):
    """Who makes a change, and why, for the history."""

    actor: str
    note: str | None = None


@dataclass(frozen=True)
class Caller:
    name: str
    role: Role
    models: tuple[str, ...] = (ALL_MODELS,)  # patterns, in which * stands for any text
    paths: tuple[str, ...] | None = None  # the folders of the source that it may train on; None for all
    is_stored: bool = False  # whether it is a named key, and not one of the settings

    @cached_property
    def model_regex(self) -> str | None:
        """Its patterns as one regular expression, which the databases read too. None if it may see every model."""
        if ALL_MODELS in self.models:
            return None
        choices = (".*".join(map(re.escape, re.split(r"\*+", pattern))) for pattern in self.models)
        return f"^({'|'.join(choices)})$"

    @cached_property
    def _compiled(self) -> re.Pattern[str] | None:
        return re.compile(self.model_regex) if self.model_regex else None

    def sees(self, model: str) -> bool:
        # No model has a longer name, and a pattern with many stars would be slow on one.
        return self._compiled is None or (len(model) <= 64 and self._compiled.fullmatch(model) is not None)

    def check_sees(self, model: str) -> None:
        """The refusal is the same whether or not the model exists."""
        if not self.sees(model):
            raise Errors.model_not_allowed(f"This key is only for the models {quoted(self.models)}.")

    @property
    def may_see_rows(self) -> bool:
        return self.role in ("write", "admin")

    def check_may_see_rows(self, why: str) -> None:
        if not self.may_see_rows:
            raise Errors.read_only_key(f"{why}. That needs a key that may write.")

    def check_reaches(self, steps: list[str]) -> None:
        """`steps` are those of a `path`. A folder that the key allows must be spelled out, with no wildcard."""
        folders = (
            [step for step in folder.split("/") if step not in ("", ".", ALL_MODELS)] for folder in self.paths or ()
        )
        if self.paths is not None and not any(steps[: len(folder)] == folder for folder in folders):
            allowed = (
                f"only below {quoted(self.paths)}" if self.paths else "on no `path`. An admin can give a key `paths`"
            )
            raise Errors.path_not_allowed(f"This key may train {allowed}.")

    def author(self, note: str | None) -> Author:
        return Author(self.name, note or None)


ANONYMOUS = Caller("anonymous", "write")  # anyone, on a service with no key
SETTINGS_ADMIN = Caller("SVM_API_KEY", "admin")
SETTINGS_READER = Caller("SVM_READ_API_KEY", "read")
SERVICE = Caller("svm-service", "write")  # the service itself, which trains the demo
