"""python -m benchmarks [PART ...] [--rounds N]"""

import argparse

from benchmarks import (
    accounting,
    columns,
    gpu,
    hosts,
    items,
    latency,
    links,
    photographs,
    preparation,
    quality,
    scale,
    start,
    tables,
    tensors,
    training,
)
from benchmarks.product import WORK

PARTS = {
    "quality": quality,
    "latency": latency,
    "scale": scale,
    "items": items,
    "start": start,
    "training": training,
    "preparation": preparation,
    "tables": tables,
    "columns": columns,
    "photographs": photographs,
    "links": links,
    "hosts": hosts,
    "gpu": gpu,
    "tensors": tensors,
    "accounting": accounting,
}

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("parts", nargs="*", default=list(PARTS))
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()
WORK.mkdir(parents=True, exist_ok=True)
for part in arguments.parts:
    PARTS[part].main(arguments.rounds)
