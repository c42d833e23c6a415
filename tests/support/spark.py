"""The moto server and the local Spark that the tests of one process share. Each starts on first use."""

import atexit
import logging
import shutil
import sys
import tempfile
from functools import cache

import pytest


@cache
def moto_endpoint():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    return f"http://127.0.0.1:{server.get_host_and_port()[1]}"


@cache
def shared_spark():
    """Its tasks reach the moto server."""
    from pyspark import SparkConf, SparkContext

    from trainshed.spark.java import java_environment
    from trainshed.spark.submit import QUICK_JVM

    scratch = tempfile.mkdtemp(prefix="trainshed-tests-")
    variables = {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_DIRS": scratch}
    options = {"ui.enabled": "false", "ui.showConsoleProgress": "false", "log.level": "OFF"}
    options["driver.extraJavaOptions"] = QUICK_JVM
    options["python.daemon.module"] = "trainshed.stages.runner.spark_daemon"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (java_environment() | variables | {"AWS_ENDPOINT_URL": moto_endpoint()}).items():
            patch.setenv(name, value)
        patch.delenv("SPARK_HOME", raising=False)
        patch.chdir(scratch)
        context = SparkContext("local[2]", conf=SparkConf().setAll([(f"spark.{k}", v) for k, v in options.items()]))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    atexit.register(context.stop)
    return context
