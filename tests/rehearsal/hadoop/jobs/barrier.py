"""Two barrier tasks meet, and each reports to HDFS through the store."""

import json
import os
import sys

from pyspark import BarrierTaskContext, SparkContext, __version__


def report(_):
    from trainshed.store import Location

    task = BarrierTaskContext.get()
    seen = {
        "containers": task.allGather(os.environ["CONTAINER_ID"]),
        "nodes": task.allGather(os.environ["NM_PORT"]),
        "gpus": task.resources()["gpu"].addresses,
        "greeting": os.environ["GREETING"],
    }
    Location(f"{folder}/{task.partitionId()}.json").write(json.dumps(seen).encode())
    yield task.partitionId()


folder = sys.argv[1]
with SparkContext() as spark:
    ranks = spark.parallelize(range(2), 2).barrier().mapPartitions(report).collect()
    print(f"ranks {ranks} on Spark {spark.version} and pyspark {__version__}")
