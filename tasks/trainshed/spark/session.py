"""The Spark session."""

import os
import tempfile
from pathlib import Path

from pyspark import SparkContext


def start_spark() -> SparkContext:
    """Returns the context that is running, or a new one with every setting from spark-submit's arguments."""
    return SparkContext.getOrCreate()


def slots(spark: SparkContext) -> int:
    """Returns how many tasks the registered executors can run at once."""
    context = spark._jsc.sc()
    return int(context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile()))


def task_scratch() -> Path:
    """Returns a folder on an executor's large disks, which Spark or YARN removes when the application ends."""
    return Path(os.environ.get("SPARK_LOCAL_DIRS", tempfile.gettempdir()).split(",")[0])
