"""Runs the checks in turn, and stores the findings after each, so that a crash or a hang still names its check."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from trainshed.errors import TrainshedError
from trainshed.inference.export import save_model
from trainshed.launch.protocol import Job
from trainshed.runs.findings import Finding, RankFindings, findings_file
from trainshed.runs.run import Run
from trainshed.store.records import write_record
from trainshed.training.devices import configure_devices
from trainshed.training.distributed.collectives import Collectives
from trainshed.worker.script.job import JOB_VARIABLE
from trainshed.worker.selftest import gpu

_MESSAGE_BYTES, _FILE_BYTES, _ROUNDS = 2**24, 2**25, 3
_SERVE = """
import sys, numpy, tensorflow
model = tensorflow.saved_model.load(sys.argv[1])
print(float(model.serve(numpy.ones((1, 4, 3), "float32"))[0, 0]))
"""
_NETWORK = "Let the nodes' security group reach itself on every port, and read NCCL's lines in `trainshed logs`."


class _Worker:
    def __init__(self, job: Job) -> None:
        self.job, self.run = job, Run.open(job.run_uri)
        self.gpu: str | None = None
        self._collectives: Collectives | None = None

    def checks(self) -> Iterator[tuple[str, Callable[[], str] | None, str]]:
        """Yields each subject, its check or None where it does not apply, and the remedy."""
        on_gpu, has_peers = self.job.gpu == "required", len(self.job.peers) > 1
        yield "driver", self._driver if on_gpu else None, "Use a GPU instance type, and an EMR release with its driver."
        yield "libraries", self._libraries, "Install the extra 'cuda', or on a node cuda-requirements.txt."
        yield "joining", self._join, _NETWORK
        yield "cuDNN", gpu.cudnn if on_gpu else None, "Remove requirements that replace the pinned nvidia-cudnn."
        yield "XLA", self._xla, "Check that the node has nvidia-cuda-nvcc, or turn off XLA in the model."
        for kind in ("float32", "float16", "float64"):
            yield f"all-reduce {kind}", partial(self._all_reduce, kind) if has_peers else None, _NETWORK
        for kind in ("float32", "int32", "int64"):
            yield f"all-gather {kind}", partial(self._all_gather, kind) if has_peers else None, _NETWORK
        yield "store", self._store, "Run `trainshed doctor` for the nodes' rights."
        yield "export on a CPU", self._export, "Check the versions of TensorFlow and Keras on the nodes."

    def _driver(self) -> str:
        self.gpu = gpu.uuid()
        return gpu.driver()

    def _libraries(self) -> str:
        configure_devices(self.job)
        build = tf.sysconfig.get_build_info()
        cuda = f", CUDA {build['cuda_version']}, cuDNN {build['cudnn_version']}" if self.job.gpu == "required" else ""
        return f"TensorFlow {tf.__version__}, Keras {keras.__version__}{cuda}"

    def _join(self) -> str:
        self._collectives = Collectives(self.job)
        hosts = self.job.hosts
        return f"{len(self.job.peers)} workers on {hosts} {'host' if hosts == 1 else 'hosts'}"

    def _xla(self) -> str:
        values = np.linspace(-1, 1, 64, dtype="float32")
        compiled = tf.function(lambda given: tf.tanh(given) * given, jit_compile=True, autograph=False)
        np.testing.assert_allclose(compiled(values), np.tanh(values) * values, atol=1e-5)
        return "compiles"

    def _timed(self, collective: str, kind: str, count: int) -> tuple[np.ndarray, float]:
        """Sends `count` times the rank plus one, and returns the result and the best time."""
        if self._collectives is None:
            raise TrainshedError("The workers have not joined")
        own, seconds = tf.fill([count], tf.constant(self.job.rank + 1, kind)), []
        for _ in range(_ROUNDS):
            began = time.perf_counter()
            [result] = getattr(self._collectives, collective)([own])
            seconds.append(time.perf_counter() - began)
        return result, min(seconds)

    def _all_reduce(self, kind: str) -> str:
        workers = len(self.job.peers)
        total, seconds = self._timed("all_reduce_now", kind, _MESSAGE_BYTES // np.dtype(kind).itemsize)
        np.testing.assert_allclose(total.astype("float64"), workers * (workers + 1) / 2, rtol=0.01)
        return f"{_MESSAGE_BYTES * 2 * (workers - 1) / workers * 8 / seconds / 1e9:.2f} Gbit/s"

    def _all_gather(self, kind: str) -> str:
        workers = len(self.job.peers)
        count = _MESSAGE_BYTES // np.dtype(kind).itemsize // workers
        joined, seconds = self._timed("all_gather_now", kind, count)
        np.testing.assert_array_equal(joined, np.repeat(np.arange(1, workers + 1), count))
        return f"{_MESSAGE_BYTES * (workers - 1) / workers * 8 / seconds / 1e9:.2f} Gbit/s"

    def _store(self) -> str:
        probe, data = self.run.attempt_folder / "selftest" / f"probe-{self.job.rank}", os.urandom(_FILE_BYTES)
        began = time.perf_counter()
        probe.write(data)
        written = time.perf_counter()
        same = probe.read() == data
        rates = [_FILE_BYTES / seconds / 1e6 for seconds in (written - began, time.perf_counter() - written)]
        probe.delete()
        if not same:
            raise TrainshedError("A file came back changed")
        return "writes {:,.0f} MB/s, reads {:,.0f} MB/s".format(*rates)

    def _export(self) -> str:
        model = keras.Sequential([keras.Input((4, 3)), keras.layers.LSTM(4), keras.layers.Dense(1)])
        expected = float(model(np.ones((1, 4, 3), "float32"))[0, 0])
        save_model(model, folder := Path(os.environ["TRAINSHED_MODEL_DIR"]))
        served = subprocess.run(
            [sys.executable, "-P", "-c", _SERVE, str(folder / "saved_model")],
            env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"},
            capture_output=True,
            text=True,
        )
        if served.returncode:
            raise TrainshedError(served.stderr.strip().rpartition("\n")[2])
        np.testing.assert_allclose(float(served.stdout.split()[-1]), expected, atol=0.01)
        return "an LSTM's SavedModel gives the same answer"


def _finding(subject: str, check: Callable[[], str] | None, remedy: str) -> Finding:
    if check is None:
        return Finding(subject, "skipped", "needs two workers" if subject.startswith("all-") else "needs a GPU")
    try:
        return Finding(subject, "ok", check())
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        return Finding(subject, "FAILED", f"{cause}. {remedy}")


def main() -> None:
    worker, findings = _Worker(Job.model_validate_json(os.environ[JOB_VARIABLE])), list[Finding]()

    def store(running: str | None) -> None:
        file = findings_file(worker.run.attempt_folder, worker.job.rank)
        write_record(file, RankFindings(findings=findings, running=running, gpu=worker.gpu))

    for subject, check, remedy in worker.checks():
        store(subject)
        findings.append(_finding(subject, check, remedy))
        print(f"{subject}: {findings[-1].state}", flush=True)
    store(None)
    # TensorFlow's own shutdown can wait for ever on a peer that has left.
    os._exit(0)
