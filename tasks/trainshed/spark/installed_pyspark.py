"""Uses pip's pyspark instead of the zipped copy that Spark puts before it. As a program, it is Spark's Python daemon.

Python compiles a zip's modules anew in every process, and lists the zip again for each of its packages in every task.
"""

import gc
import os
import sys
from pathlib import Path


def skip_archives() -> None:
    """Removes Spark's zipped libraries from `sys.path`, if that Spark is the one that pip installed here.

    Any other Spark keeps them: only its own pyspark is sure to match it.
    """
    home = Path(os.environ.get("SPARK_HOME", os.devnull)).resolve()
    if not any((Path(entry) / "pyspark").resolve() == home for entry in sys.path):
        return

    def is_sparks(entry: str) -> bool:
        return Path(entry).resolve().is_relative_to(home)

    for entry in list(filter(is_sparks, sys.path)):
        sys.path.remove(entry)
        sys.path_importer_cache.pop(entry, None)


def freeze_imports() -> None:
    """Hides what has been imported from the full collection that Spark runs after each task, for 70 ms."""
    frozen_modules = 0

    def before_collecting(phase: str, info: dict[str, int]) -> None:
        nonlocal frozen_modules
        if phase == "start" and info["generation"] == 2 and frozen_modules != len(sys.modules):
            frozen_modules = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(before_collecting)


if __name__ == "__main__":
    skip_archives()
    freeze_imports()
    from pyspark.daemon import manager

    manager()  # type: ignore[no-untyped-call]
