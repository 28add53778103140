"""Importing this project's `app` package under another name, because the calling program may have its own."""

import builtins
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

_NAME = "svm_service._app"
_HERE = Path(__file__).parent
# A wheel holds a second copy here, which an installed `app` cannot overwrite. A checkout has only the one.
_FOLDER = _HERE / "_app" if (_HERE / "_app").is_dir() else _HERE.parent / "app"


def import_ours(module: str) -> ModuleType:
    """A program that already uses our `app` gets the same classes under both names."""
    if getattr(sys.modules.get("app"), "DISTRIBUTION", None) == "svm-service" and _NAME not in sys.modules:
        return import_module(f"app.{module}")
    return import_module(f"{_NAME}.{module}")


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not f"{name}.".startswith(f"{_NAME}."):
            return None
        place = _FOLDER.joinpath(*name.split(".")[2:])
        file = place / "__init__.py" if place.is_dir() else place.with_suffix(".py")
        return spec_from_file_location(name, file, loader=_Loader(name, str(file))) if file.exists() else None


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


def _import(name: str, *arguments: Any, **keywords: Any) -> ModuleType:
    """Inside the copy, `from app...` means the copy."""
    is_ours = name.partition(".")[0] == "app"
    return builtins.__import__(_NAME + name.removeprefix("app") if is_ours else name, *arguments, **keywords)


# At once, because a pickle may name a class of the copy before anything has asked for it.
sys.meta_path.insert(0, _Finder)
