"""The daemon from which a local Spark forks its Python processes. It imports once what each of them would."""

import gc
import sys

from trainshed.spark.installed_pyspark import skip_archives
from trainshed.system.imports import import_for_good


def freeze_later_imports() -> None:
    """Hides what tasks import from the full collection that Spark runs after each of them, for 70 ms."""
    frozen_modules = 0

    def before_collecting(phase: str, info: dict[str, int]) -> None:
        nonlocal frozen_modules
        if phase == "start" and info["generation"] == 2 and frozen_modules != len(sys.modules):
            frozen_modules = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(before_collecting)


if __name__ == "__main__":
    skip_archives()
    import_for_good("pyspark.worker", "trainshed.stages.prepare.stage")
    freeze_later_imports()
    from pyspark.daemon import manager

    manager()  # type: ignore[no-untyped-call]
