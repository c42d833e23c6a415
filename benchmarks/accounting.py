"""What the account of a worker's time costs. It is timed by itself, as it would drown in the noise of whole runs."""

import os
import subprocess
import sys
import timeit
from statistics import median

from benchmarks.product import CORES, WORK, print_table
from trainshed.launch.protocol import Job, Timed
from trainshed.runs.timing import ACTIVITIES, Payload
from trainshed.system.worker_environment import worker_environment
from trainshed.training.monitoring.step_timer import _MOST_INTERVALS, StepTimer

_STEPS_A_CALL = 100


def milliseconds(function, calls):
    function()
    return median(timeit.repeat(function, number=calls, repeat=5)) / calls * 1000


def in_the_graph():
    """An all-reduce of LeNet's eight gradients, with the exchange itself taken out."""
    import tensorflow as tf

    from trainshed.training.distributed.collectives import Collectives

    collectives = Collectives(
        Job(kind="train", run_uri="", lease=0, prepared_uri="", snapshot=None, gpu="none", peers=[""])
    )
    collectives.size = 2

    @tf.function(autograph=False)
    def steps():
        tf.while_loop(
            lambda *_: True, lambda *ts: collectives.all_reduce(ts), [tf.ones(8)] * 8, maximum_iterations=_STEPS_A_CALL
        )

    return milliseconds(steps, 10) / _STEPS_A_CALL


def measure():
    timer = StepTimer(lambda: 0.0)

    def interval():
        for activity in ACTIVITIES:
            with timer.timing(activity):
                pass
        timer.end_interval(1)
        return timer.timings

    def timeline():
        return Timed(timeline=timer.timeline(0, Payload())).model_dump_json()

    for _ in range(_MOST_INTERVALS):
        interval()
    rows = [
        ["Sending the longest timeline", "Every 10 s", milliseconds(timeline, 20)],
        ["Closing an interval", "Twice a second", milliseconds(interval, 1000)],
        ["Timing an all-reduce over TCP", "Every step", in_the_graph()],
    ]
    print_table(["Work", "How often", "ms"], [[*words, f"{cost:.2f}"] for *words, cost in rows])


def main(_):
    line = ["taskset", "-c", str(CORES[0]), sys.executable, "-m", __name__]
    subprocess.run(line, env=os.environ | worker_environment(1, [], str(WORK)), check=True)


if __name__ == "__main__":
    measure()
