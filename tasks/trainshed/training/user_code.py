"""Imports the user's functions in a worker."""

import importlib
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainshed.config.code_refs import module_and_function
from trainshed.errors import InputError
from trainshed.runs.run import Run


def unpack_code(run: Run, scratch: Path) -> None:
    if run.attempt.code:
        with zipfile.ZipFile((run.store / run.attempt.code).local_copy(scratch)) as archive:
            archive.extractall(scratch / "code")
        sys.path.insert(0, str(scratch / "code"))


def find_function(key: str, name: str) -> Callable[..., Any]:
    """Imports the function or class that `name` refers to. `key` is its recipe key, for error messages."""
    module, function = module_and_function(key, name)
    try:
        found: Callable[..., Any] | None = getattr(importlib.import_module(module), function, None)
    except ModuleNotFoundError as error:
        raise InputError(f"{key} '{name}': {error}. Install it, or list it under `requirements`.") from None
    if not callable(found):
        raise InputError(f"{key} '{name}': {module} has no function '{function}'. Correct the name.")
    return found
