"""Imports the user's functions from the archive that `code_refs.pack_code` made."""

import importlib
import io
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from trainshed.config.code_refs import module_and_function
from trainshed.errors import InputError


def extract_code(code: bytes | None, folder: Path) -> None:
    if code:
        with zipfile.ZipFile(io.BytesIO(code)) as archive:
            archive.extractall(folder)


def unpack_code(code: bytes | None, scratch: Path) -> None:
    if code:
        extract_code(code, scratch / "code")
        sys.path.insert(0, str(scratch / "code"))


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
