"""How workers are laid out on an EMR cluster's nodes, and the Spark settings that follow from it."""

import math
import re
from dataclasses import dataclass

from trainshed.config.target import Target
from trainshed.errors import InputError

HEAP_MIB = 2048
DRIVER_OVERHEAD_MIB = 1024
LEAST_NATIVE_MIB = 2048
# YARN rounds a container's size up, which must not push the last executor off its node.
_STEP_MIB = 256
_MIB_PER_UNIT = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}
_FIXED = {
    "spark.dynamicAllocation.enabled": "Spark refuses barrier stages under dynamic allocation",
    "spark.executor.instances": "each node has one",
    "spark.executor.resource.gpu.amount": "an executor holds all the GPUs of its node",
    "spark.task.resource.gpu.amount": "each worker gets one GPU",
    "spark.task.cpus": "spark.executor.cores sets each worker's cores",
    "spark.master": "steps run on the cluster's YARN",
    "spark.submit.deployMode": "the primary node has no training environment",
}


@dataclass(frozen=True)
class Layout:
    """The number of nodes, and the cores and memory of each worker and of the driver."""

    nodes: int
    workers_per_node: int
    cores: int
    heap_mib: int
    native_mib: int
    """What is left for Python and TensorFlow, which YARN counts against the executor's container."""
    driver_heap_mib: int
    driver_overhead_mib: int

    @property
    def executor_overhead_mib(self) -> int:
        return self.workers_per_node * self.native_mib


def mebibytes(size: str) -> int | None:
    match = re.fullmatch(r"(\d+)([kmgt]?)b?", size.strip().lower())
    return math.ceil(int(match[1]) * _MIB_PER_UNIT[match[2]]) if match else None


def _size(target: Target, key: str, default: int) -> int:
    size = mebibytes(target.spark[key]) if key in target.spark else default
    if size is None:
        raise InputError(f"Target {target.name}: {key} is '{target.spark[key]}'. Write a size such as 4096m or 4g.")
    return size


def _count(target: Target, key: str, default: int) -> int:
    if key in target.spark and not re.fullmatch(r"[1-9]\d*", target.spark[key]):
        raise InputError(f"Target {target.name}: {key} is '{target.spark[key]}'. Write a whole number above 0.")
    return int(target.spark.get(key, default))


def _rounded_up(mib: int) -> int:
    return math.ceil(mib / _STEP_MIB) * _STEP_MIB


def _workers_per_node(target: Target) -> int:
    if not target.gpus:
        if with_gpus := [name for name in target.profile.instance_types if target.profile.hardware[name].gpus]:
            raise InputError(
                f"Target {target.name} would pay for the GPUs of {with_gpus[0]} and train on its CPU. "
                "Set 'gpus: true', or choose an instance type without GPUs."
            )
        return 1
    counts = {name: target.profile.hardware[name].gpus for name in target.profile.instance_types}
    if 0 in counts.values() or len(set(counts.values())) > 1:
        found = ", ".join(f"{name} has {count}" for name, count in counts.items())
        raise InputError(
            f"Target {target.name} needs the same number of GPUs, one or more, on every node: {found}. "
            "Change emr.instance_types."
        )
    return max(counts.values())


def lay_out(target: Target, workers: int) -> Layout:
    """Fits the workers onto the target's nodes.

    Refuses a shape that YARN would never grant, since Spark would wait for it on a paid cluster.
    """
    profile = target.profile
    if fixed := sorted(target.spark.keys() & _FIXED.keys()):
        raise InputError(f"Target {target.name} cannot set {fixed[0]}: {_FIXED[fixed[0]]}. Remove it.")
    per_node = _workers_per_node(target)
    nodes = math.ceil(workers / per_node)
    if nodes > profile.limits.max_nodes:
        raise InputError(
            f"{workers} workers need {nodes} nodes, and target {target.name} allows {profile.limits.max_nodes}. "
            "Use fewer workers or nodes with more GPUs, or raise emr.limits.max_nodes."
        )
    # A fleet may consist of its smallest type only, and the application master may land on any node.
    node_mib = min(profile.hardware[name].yarn_mib for name in profile.instance_types)
    node_cores = min(profile.hardware[name].cores for name in profile.instance_types)
    driver_heap = _size(target, "spark.driver.memory", HEAP_MIB)
    driver_overhead = _size(target, "spark.driver.memoryOverhead", DRIVER_OVERHEAD_MIB)
    driver_node = profile.hardware.get(profile.spot.driver_type) if profile.spot else None
    if driver_node and driver_heap + driver_overhead > driver_node.yarn_mib:
        raise InputError(
            f"The driver of target {target.name} needs {driver_heap + driver_overhead} MiB, and its node has "
            f"{driver_node.yarn_mib}. Choose a larger emr.spot.driver_type."
        )
    share_mib = (node_mib - _rounded_up(driver_heap + driver_overhead)) // per_node // _STEP_MIB * _STEP_MIB
    share_cores = (node_cores - _count(target, "spark.driver.cores", 1)) // per_node

    heap = _size(target, "spark.executor.memory", HEAP_MIB)
    besides = _size(target, "spark.executor.pyspark.memory", 0) + _size(target, "spark.memory.offHeap.size", 0)
    native = _size(target, "spark.executor.memoryOverhead", max(share_mib - heap - besides, LEAST_NATIVE_MIB))
    cores = _count(target, "spark.executor.cores", max(share_cores, 1))
    if native < LEAST_NATIVE_MIB:
        raise InputError(
            f"Target {target.name} leaves TensorFlow {native} MiB, and YARN kills a worker that takes more. "
            f"Raise spark.executor.memoryOverhead to {LEAST_NATIVE_MIB}m or more, or remove it."
        )
    if heap + besides + native > share_mib or cores > share_cores:
        raise InputError(
            f"A worker of target {target.name} does not fit: it needs {heap + besides + native} MiB and {cores} cores. "
            f"Beside the application master, a node of {', '.join(profile.instance_types)} has "
            f"{max(share_mib, 0)} MiB and {max(share_cores, 0)} cores for each of its {per_node} workers. "
            "Choose a larger instance type, or lower the memory and cores under 'spark'."
        )
    return Layout(nodes, per_node, cores, heap, native, driver_heap, driver_overhead)
