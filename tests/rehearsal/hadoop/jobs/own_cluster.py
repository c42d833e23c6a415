"""Holds a cluster, and says how to submit to it, until it is killed."""

import json
import sys
from pathlib import Path

from trainshed.rehearsal.hadoop import mini_cluster

with mini_cluster(Path(sys.argv[1])) as cluster:
    print(json.dumps([cluster.hdfs_uri, cluster.yarn.address, cluster.java]), flush=True)
    sys.stdin.read()
