"""Uses pip's pyspark instead of the zipped copy that Spark puts before it.

Python compiles a zip's modules anew in every process, and lists the zip again for each of its packages in every task.
"""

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
