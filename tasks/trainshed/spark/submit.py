"""Builds the `spark-submit` arguments for every target."""

import os
import sys
from collections.abc import Sequence

from trainshed.bundled import PACKAGE_FOLDER
from trainshed.config.target import WORKER_SIZES, Target
from trainshed.errors import InputError
from trainshed.spark.sizing import lay_out
from trainshed.store.aws_identity import KMS_KEY_VARIABLE
from trainshed.system.worker_environment import KEEP_FREED_MEMORY

DRIVER_SCRIPT = PACKAGE_FOLDER / "stages" / "runner" / "scripts" / "trainshed_stage.py"
NODE_FOLDER = "/mnt/trainshed"
"""Where bootstrap/node.sh installs, on every node of an EMR cluster."""
NODE_PYTHON = f"{NODE_FOLDER}/env/bin/python"

QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
"""A local JVM only moves bytes, with Spark's own classes, and starts sooner if it neither optimises nor checks them."""

_EVERYWHERE = {
    # Spark refuses barrier stages under dynamic allocation.
    "spark.dynamicAllocation.enabled": "false",
    "spark.executorEnv.GLIBC_TUNABLES": KEEP_FREED_MEMORY,
    "spark.speculation": "false",
    "spark.ui.showConsoleProgress": "false",
}
_ONE_GPU_EACH = {"spark.executor.resource.gpu.amount": "1", "spark.task.resource.gpu.amount": "1"}


def _local_settings(workers: int) -> dict[str, str]:
    return {
        # A barrier stage needs a slot for each worker, even on fewer cores.
        "spark.master": f"local[{max(workers, os.cpu_count() or 1)}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.pyspark.python": sys.executable,
        "spark.python.daemon.module": "trainshed.stages.runner.spark_daemon",
        "spark.ui.enabled": "false",
        "spark.driver.extraJavaOptions": QUICK_JVM,
    }


def _on_any_yarn(executors: int) -> dict[str, str]:
    return {
        "spark.executor.instances": str(executors),
        # YARN would otherwise run a failed driver again, behind the back of whoever retries the stage.
        "spark.yarn.maxAppAttempts": "1",
        # Too few executors then fail the job after five minutes, not ten.
        "spark.scheduler.barrier.maxConcurrentTasksCheck.interval": "5s",
        "spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures": "60",
        "spark.barrier.sync.timeout": "600",
    }


def _yarn_settings(target: Target, workers: int, tensorflow: bool) -> dict[str, str]:
    # A Spark installation can name the folder in its own spark-env.sh.
    if not any(os.environ.get(name) for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_HOME")):
        raise InputError(
            f"The target '{target.name}' needs the cluster's Hadoop configuration. "
            "Set HADOOP_CONF_DIR to the folder that holds its yarn-site.xml."
        )
    cores = target.spark.get("spark.executor.cores", "1")
    return (
        _on_any_yarn(workers)
        | {
            "spark.pyspark.driver.python": sys.executable,
            "spark.pyspark.python": os.environ.get("PYSPARK_PYTHON") or sys.executable,
            "spark.executor.cores": cores,
            "spark.task.cpus": cores if tensorflow else "1",
            # TensorFlow lives outside the heap, and YARN kills a container that outgrows its grant.
            "spark.executor.memoryOverhead": "2048m",
        }
        | (_ONE_GPU_EACH if target.gpus and tensorflow else {})
    )


def _node_variables(target: Target) -> dict[str, str]:
    variables = {
        # Without it boto3 asks S3's global endpoint, which a private subnet cannot reach.
        "AWS_DEFAULT_REGION": target.profile.region,
        # boto3 would give up on the node's credentials after one try of one second.
        "AWS_METADATA_SERVICE_NUM_ATTEMPTS": "5",
        "AWS_METADATA_SERVICE_TIMEOUT": "5",
        KMS_KEY_VARIABLE: target.profile.kms_key,
    }
    return {
        f"spark.{side}.{name}": value
        for side in ("yarn.appMasterEnv", "executorEnv")
        for name, value in variables.items()
        if value
    }


def _emr_settings(target: Target, workers: int, tensorflow: bool) -> dict[str, str]:
    layout = lay_out(target, workers)
    # One executor for each node: YARN hides executors' GPUs from each other, and NCCL could not connect them.
    settings = _on_any_yarn(layout.nodes) | {
        # EMR would otherwise resize and merge the executors.
        "spark.yarn.heterogeneousExecutors.enabled": "false",
        "spark.executor.cores": str(layout.cores * layout.workers_per_node),
        "spark.task.cpus": str(layout.cores if tensorflow else 1),
        "spark.executor.memory": f"{layout.heap_mib}m",
        "spark.executor.memoryOverhead": f"{layout.executor_overhead_mib}m",
        "spark.driver.memory": f"{layout.driver_heap_mib}m",
        "spark.driver.memoryOverhead": f"{layout.driver_overhead_mib}m",
        "spark.pyspark.python": NODE_PYTHON,
        "spark.yarn.appMasterEnv.PYSPARK_PYTHON": NODE_PYTHON,
    }
    if target.gpus and tensorflow:
        settings |= _ONE_GPU_EACH | {
            "spark.executor.resource.gpu.amount": str(layout.workers_per_node),
            "spark.executor.resource.gpu.discoveryScript": f"{NODE_FOLDER}/find-gpus.sh",
        }
    return settings | _node_variables(target)


def submit_arguments(
    target: Target, workers: int, run_uri: str, stages: Sequence[str], lease: int | None = None
) -> list[str]:
    """Returns the arguments of `spark-submit`. With `lease`, the caller holds the run's lease for the stages."""
    # Preparing data wants a task on every core; TensorFlow wants one task with all of its executor's.
    tensorflow = set(stages) != {"prepare"}
    script = str(DRIVER_SCRIPT)
    if target.kind == "local":
        where, settings = [], _local_settings(workers)
    elif target.kind == "yarn":
        # In client mode the workers' lines reach the caller as they happen.
        where, settings = ["--master", "yarn", "--deploy-mode", "client"], _yarn_settings(target, workers, tensorflow)
    else:
        where, settings = ["--master", "yarn", "--deploy-mode", "cluster"], _emr_settings(target, workers, tensorflow)
        script = f"{NODE_FOLDER}/{DRIVER_SCRIPT.name}"
    own = {key: value for key, value in target.spark.items() if not (target.emr and key in WORKER_SIZES)}
    settings = _EVERYWHERE | settings | own
    options = [part for key, value in settings.items() for part in ("--conf", f"{key}={value}")]
    name = f"trainshed {run_uri.rsplit('/', 1)[-1]} {'+'.join(stages)}"
    held = [] if lease is None else ["--lease", str(lease)]
    return [*where, "--name", name, *options, script, run_uri, *stages, *held]
