"""Makes the user's code for the prepare stage importable on the driver, and sends it along with Spark's tasks."""

import importlib
import io
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark import cloudpickle

from trainshed.config.code_refs import data_modules
from trainshed.config.recipe import Recipe
from trainshed.config.user_code import import_module, unpack_code


@contextmanager
def user_modules(recipe: Recipe, code: bytes | None) -> Iterator[None]:
    """The modules travel by value: in a notebook, the executors' processes outlive a run and an edit to its code."""
    if not (code and data_modules(recipe)):
        yield
        return
    tops = {Path(name).parts[0].removesuffix(".py") for name in zipfile.ZipFile(io.BytesIO(code)).namelist()}

    def loaded() -> list[str]:
        return [name for name in sys.modules if name.partition(".")[0] in tops]

    earlier, path = {name: sys.modules.pop(name) for name in loaded()}, list(sys.path)
    registered = []
    with tempfile.TemporaryDirectory(prefix="trainshed-code-") as scratch:
        try:
            unpack_code(code, Path(scratch))
            importlib.invalidate_caches()
            for key, module in data_modules(recipe):
                import_module(key, module, module)
            registered = [sys.modules[name] for name in loaded()]
            for each in registered:
                cloudpickle.register_pickle_by_value(each)  # type: ignore[no-untyped-call]
            yield
        finally:
            for each in registered:
                cloudpickle.unregister_pickle_by_value(each)  # type: ignore[no-untyped-call]
            for name in loaded():
                del sys.modules[name]
            sys.modules.update(earlier)
            sys.path[:] = path
