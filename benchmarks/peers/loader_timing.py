"""What both loaders of photographs deliver, and how they are timed."""

import json
import time

SIDE, BATCH = 224, 64
_WARM_UP, _TIMED = 1536, 3072


def report(deliveries):
    """`deliveries` yields arrays of images. The warm-up is an epoch, in which our shards' checksums are verified."""

    def take(wanted):
        taken = 0
        while taken < wanted:
            images = next(deliveries)
            assert tuple(images.shape[-3:]) == (SIDE, SIDE, 3)
            taken += images.shape[:-3].num_elements()
        return taken

    take(_WARM_UP)
    began, cpu = time.perf_counter(), time.process_time()
    count = take(_TIMED)
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    print(json.dumps({"rate": count / seconds, "cpu_ms": 1000 * cpu / count}), flush=True)
