"""Makes the user's code for the prepare stage importable on the driver, and sends it along with Spark's tasks."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark import cloudpickle

from trainshed.config.code_refs import data_modules
from trainshed.config.recipe import Recipe
from trainshed.config.user_code import IsolatedCode, import_module


@contextmanager
def user_modules(recipe: Recipe, code: bytes | None) -> Iterator[None]:
    """Has the modules travel by value: in a notebook, the executors' processes outlive an edit to the code."""
    if not (code and data_modules(recipe)):
        yield
        return
    with tempfile.TemporaryDirectory(prefix="trainshed-code-") as scratch, IsolatedCode(code, Path(scratch)) as own:
        for key, module in data_modules(recipe):
            import_module(key, module, module)
        registered = own.modules.values()
        for each in registered:
            cloudpickle.register_pickle_by_value(each)  # type: ignore[no-untyped-call]
        try:
            yield
        finally:
            for each in registered:
                cloudpickle.unregister_pickle_by_value(each)  # type: ignore[no-untyped-call]
