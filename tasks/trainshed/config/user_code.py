"""Imports the user's functions from the archive that `code_refs.pack_code` made."""

import importlib
import io
import sys
import tempfile
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from trainshed.config.code_refs import data_modules, local_files, module_and_function, zipped
from trainshed.config.recipe import Recipe
from trainshed.errors import InputError


def extract_code(code: bytes | None, folder: Path) -> None:
    if code:
        with zipfile.ZipFile(io.BytesIO(code)) as archive:
            archive.extractall(folder)


def unpack_code(code: bytes | None, scratch: Path) -> None:
    if code:
        extract_code(code, scratch / "code")
        sys.path.insert(0, str(scratch / "code"))


def code_for_serving(recipe: Recipe, code: bytes | None) -> bytes | None:
    """Returns the part of a run's code that a published model needs: its column types, and what they import."""
    with tempfile.TemporaryDirectory() as folder:
        extract_code(code, Path(folder))
        modules = [module for key, module in data_modules(recipe) if key == "data.inputs"]
        return zipped({name: file for each in modules for name, file in local_files(Path(folder), each).items()})


class IsolatedCode:
    """A run's code, which is importable only within `with`. Two runs' modules of one name then never meet."""

    _lock = threading.RLock()

    def __init__(self, code: bytes, folder: Path) -> None:
        extract_code(code, folder)
        self._tops = {Path(name).parts[0].removesuffix(".py") for name in zipfile.ZipFile(io.BytesIO(code)).namelist()}
        self._folder, self._set_aside = str(folder), dict[str, ModuleType]()

    @property
    def modules(self) -> dict[str, ModuleType]:
        return {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in self._tops}

    def _swap(self) -> None:
        loaded = {name: sys.modules.pop(name) for name in self.modules}
        sys.modules.update(self._set_aside)
        self._set_aside = loaded

    def __enter__(self) -> Self:
        self._lock.acquire()
        self._swap()
        sys.path.insert(0, self._folder)
        return self

    def __exit__(self, *_: object) -> None:
        sys.path.remove(self._folder)
        self._swap()
        self._lock.release()


def import_module(key: str, name: str, module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"{key} '{name}': {error}. Install it, or list it under `requirements`.") from None


def find_function(key: str, name: str) -> Callable[..., Any]:
    """Imports the function or class that `name` refers to. `key` is its recipe key, for error messages."""
    module, function = module_and_function(key, name)
    found: Callable[..., Any] | None = getattr(import_module(key, name, module), function, None)
    if not callable(found):
        raise InputError(f"{key} '{name}': {module} has no function '{function}'. Correct the name.")
    return found
