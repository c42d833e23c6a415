"""The Spark session."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from pathlib import Path

from py4j.protocol import Py4JJavaError
from pyspark import SparkContext
from pyspark.sql import SparkSession

from trainshed.errors import InputError

_CALLERS_SESSION: ContextVar[SparkSession | None] = ContextVar("session", default=None)


def start_spark() -> SparkContext:
    """Returns the context that is running, or a new one with every setting from spark-submit's arguments."""
    return SparkContext.getOrCreate()


@contextmanager
def using_session(session: SparkSession) -> Iterator[None]:
    """Has queries run in the caller's own session, with its views and settings."""
    token = _CALLERS_SESSION.set(session)
    try:
        yield
    finally:
        _CALLERS_SESSION.reset(token)


def sql_session() -> SparkSession:
    """Returns the caller's session, or one that sees any tables that an earlier Spark saved in the current folder."""
    if session := _CALLERS_SESSION.get():
        return session
    builder = SparkSession.builder
    return (builder.enableHiveSupport() if Path("metastore_db").is_dir() else builder).getOrCreate()


def require_our_python(spark: SparkContext) -> None:
    """Checks that the executors' Python has trainshed. By default Spark takes the first `python3` on the PATH."""
    if str(spark.master).startswith("local") and "PYSPARK_PYTHON" not in os.environ:
        spark.pythonExec = sys.executable
    try:
        found = spark.parallelize(["trainshed"], 1).map(lambda name: find_spec(name) is not None).collect()[0]
        problem = None if found else "has no trainshed"
    except Py4JJavaError as error:
        causes = re.findall(r"(?m)^.*(?:Error|Exception): .*$", str(error.java_exception))
        problem = f"does not start ({causes[-1][-300:] if causes else 'see their log'})"
    if problem:
        raise InputError(
            f"The executors' Python, {spark.pythonExec}, {problem}. Before the SparkSession is made, "
            f"set PYSPARK_PYTHON to one with trainshed[train]. On this machine that is {sys.executable}"
        )


def slots(spark: SparkContext) -> int:
    """Returns how many tasks the registered executors can run at once."""
    context = spark._jsc.sc()
    return int(context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile()))


def task_scratch() -> Path:
    """Returns a folder on an executor's largest disk, which Spark or YARN removes when the application ends.

    Free space would name another disk after each download, and the executor's tasks would share none.
    """
    folders = map(Path, sorted(os.environ.get("SPARK_LOCAL_DIRS", tempfile.gettempdir()).split(",")))
    return max(folders, key=lambda folder: shutil.disk_usage(folder).total)
