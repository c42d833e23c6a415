"""Predicts how a measured run would go on more workers, or on another network."""

import re
from dataclasses import dataclass
from statistics import fmean

from trainshed.config.recipe import Sync
from trainshed.errors import InputError
from trainshed.runs.timing import BUCKET_BYTES, Payload, TimeUse, ring_bytes

_INTERVALS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
# Plain averaging loses quality over long intervals; DiLoCo was published with 500.
_LONGEST_INTERVAL = {"average": 50, "diloco": 500}
_SYNC_SHARE = 0.05
_GOOD_EFFICIENCY = 0.8
# Fitted to limited links between two workers of one core each; see docs/benchmarks.md.
_GOODPUT = 0.93
_GRPC_BYTES_PER_SECOND = 0.2e9
# Assumed: two workers cannot tell a hop's latency from waiting for each other.
_HOP_SECONDS = 0.0003
# The part of a step during which gradients can travel: the backward pass, less the wait for the first bucket.
_OVERLAP = 0.6


def bits_per_second(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmg])bit(?:/s)?", text.strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"--bandwidth is '{text}'. Write it as 100mbit or 10gbit.")
    return float(match[1]) * {"k": 1e3, "m": 1e6, "g": 1e9}[match[2]]


def interval_for(step_seconds: float, round_seconds: float, mode: str) -> int:
    """Returns the shortest sync interval at which averaging rounds add at most 5% to the steps' time."""
    allowed = [every for every in _INTERVALS if every <= _LONGEST_INTERVAL[mode]]
    return next((every for every in allowed if round_seconds <= _SYNC_SHARE * every * step_seconds), allowed[-1])


@dataclass(frozen=True)
class Forecast:
    """A model of the step time on any number of workers. Each keeps the batch that it had in the measured run."""

    compute_seconds: float
    payload: Payload
    bits_per_second: float
    on_gpus: bool = False
    workers_per_host: int = 1
    overlaps: bool = True
    """Whether gradients travel during the backward pass. False under `train.jit: true`."""

    @classmethod
    def of(cls, measured: TimeUse, bits_per_second: float, on_gpus: bool = False) -> "Forecast":
        own = [(worker.seconds["compute"] + worker.seconds["data_wait"]) / worker.steps for worker in measured.workers]
        return cls(fmean(own), measured.payload, bits_per_second, on_gpus)

    def all_reduce_seconds(self, workers: int, sync: Sync) -> float:
        """Returns the time that is not hidden behind the backward pass."""
        dense, sparse = self.payload.dense_gradients, self.payload.sparse_gradients
        # At worst, no two workers use the same row of an embedding.
        sent = min(dense + sparse * workers, max(self.payload.weights, dense + sparse))
        sent = sent if sync.mode == "allreduce" else self.payload.weights
        size = ring_bytes(sent, 0, workers) / (2 if sync.compression else 1)
        # A ring leaves each host once, whatever it holds.
        wire = size / (self.bits_per_second / 8 * _GOODPUT) if workers > self.workers_per_host else 0
        # CPU workers send with the cores that compute, and were measured to hide nothing.
        if sync.mode == "allreduce" and self.on_gpus and self.overlaps and sent:
            wire -= min(_OVERLAP * self.compute_seconds, wire * max(dense - BUCKET_BYTES, 0) / sent)
        # GPUs all-reduce through NCCL, which is taken to keep up with the wire.
        software = 0 if self.on_gpus else size / _GRPC_BYTES_PER_SECOND
        return wire + software + 2 * (workers - 1) * _HOP_SECONDS

    def interval(self, workers: int, sync: Sync) -> int:
        if sync.mode == "allreduce":
            return 1
        if sync.every == "auto":
            return interval_for(self.compute_seconds, self.all_reduce_seconds(workers, sync), sync.mode)
        return sync.every

    def step_seconds(self, workers: int, sync: Sync) -> float:
        return self.compute_seconds + self.all_reduce_seconds(workers, sync) / self.interval(workers, sync)

    def efficiency(self, workers: int, sync: Sync) -> float:
        return self.compute_seconds / self.step_seconds(workers, sync)

    def advised(self, workers: int) -> Sync:
        """Returns the sync settings closest to exact all-reduce that are still efficient."""
        choices = [
            Sync(),
            Sync(compression="float16"),
            Sync(mode="average", every="auto"),
            Sync(mode="diloco", every="auto", compression="float16"),
        ]
        return next((sync for sync in choices if self.efficiency(workers, sync) >= _GOOD_EFFICIENCY), choices[-1])
