"""The RunJobFlow request and the steps of a run, built by pure functions."""

import math
from collections.abc import Iterable

from trainshed.config.emr_profile import Configuration, EmrProfile
from trainshed.config.target import Target
from trainshed.emr.client import Document
from trainshed.emr.names import LIFETIME_TAG, RUN_TAG, cluster_name
from trainshed.emr.node_files import own_action_name
from trainshed.runs.run import stages_of
from trainshed.spark.sizing import lay_out
from trainshed.spark.submit import submit_arguments
from trainshed.store import Location
from trainshed.store.records import Versioned

_NODE_MANAGER = "yarn.nodemanager"
_YARN = "org.apache.hadoop.yarn"
_CGROUPS = "/spark-rapids-cgroup"
# AWS's recipe for scheduling GPUs on EMR 7.x, less the RAPIDS plug-in. bootstrap/gpu-cgroups.sh mounts _CGROUPS.
_GPU_SCHEDULING = (
    Configuration(
        Classification="yarn-site",
        Properties={
            "yarn.resource-types": "yarn.io/gpu",
            f"{_NODE_MANAGER}.resource-plugins": "yarn.io/gpu",
            f"{_NODE_MANAGER}.resource-plugins.gpu.allowed-gpu-devices": "auto",
            f"{_NODE_MANAGER}.resource-plugins.gpu.path-to-discovery-executables": "/usr/bin",
            f"{_NODE_MANAGER}.linux-container-executor.cgroups.mount": "true",
            f"{_NODE_MANAGER}.linux-container-executor.cgroups.mount-path": _CGROUPS,
            f"{_NODE_MANAGER}.linux-container-executor.cgroups.hierarchy": "yarn",
            f"{_NODE_MANAGER}.container-executor.class": f"{_YARN}.server.nodemanager.LinuxContainerExecutor",
        },
    ),
    Configuration(
        Classification="container-executor",
        Configurations=(
            Configuration(Classification="gpu", Properties={"module.enabled": "true"}),
            Configuration(Classification="cgroups", Properties={"root": _CGROUPS, "yarn-hierarchy": "yarn"}),
        ),
    ),
    Configuration(
        Classification="capacity-scheduler",
        Properties={"yarn.scheduler.capacity.resource-calculator": f"{_YARN}.util.resource.DominantResourceCalculator"},
    ),
)
# Releases from emr-spark-8.2.0 then upload a driver's log when it ends, not up to five minutes later.
_PROMPT_LOGS = Configuration(Classification="yarn-site", Properties={"yarn.emr.logpush.notify.enabled": "true"})
_GLUE_CATALOG = (
    Configuration(
        Classification="spark-hive-site",
        Properties={
            "hive.metastore.client.factory.class": (
                "com.amazonaws.glue.catalog.metastore.AWSGlueDataCatalogHiveClientFactory"
            )
        },
    ),
    Configuration(Classification="spark-defaults", Properties={"spark.sql.catalogImplementation": "hive"}),
)


class Requests(Versioned):
    """A run's RunJobFlow request and steps.

    They are frozen when the run is planned, so that a replacement cluster is the same as the first.
    """

    format: int = 1
    job_flow: Document
    steps: list[Document]

    def step(self, stage: str) -> Document:
        return next(step for step in self.steps if step["Name"] == stage)


def bootstrap_reports(run_folder: Location) -> Location:
    """Returns the folder where a node whose bootstrap fails puts its log, under its cluster's id."""
    return run_folder / "emr" / "bootstrap"


def log_folder(run_folder: Location) -> Location:
    return run_folder / "emr" / "logs"


def lifetime_minutes(profile: EmrProfile) -> int:
    return math.ceil(profile.limits.lifetime_hours * 60)


def _configurations(entries: Iterable[Configuration]) -> list[Document]:
    """Merges the entries into one for each classification, since EMR refuses a second. Later properties win."""
    by_name: dict[str, list[Configuration]] = {}
    for entry in entries:
        by_name.setdefault(entry.Classification, []).append(entry)
    merged = []
    for name, same in by_name.items():
        properties = {key: value for entry in same for key, value in entry.Properties.items()}
        nested = _configurations(inner for entry in same for inner in entry.Configurations)
        merged.append(
            {"Classification": name, "Properties": properties} | ({"Configurations": nested} if nested else {})
        )
    return merged


def _data_volume(profile: EmrProfile) -> Document:
    if profile.data_volume_gib is None:
        return {}
    volume = {
        "VolumeSpecification": {"VolumeType": "gp3", "SizeInGB": profile.data_volume_gib},
        "VolumesPerInstance": 1,
    }
    return {"EbsConfiguration": {"EbsBlockDeviceConfigs": [volume]}}


def _groups(profile: EmrProfile, nodes: int) -> Document:
    def group(name: str, role: str, kind: str, count: int) -> Document:
        return {"Name": name, "InstanceRole": role, "Market": "ON_DEMAND", "InstanceType": kind, "InstanceCount": count}

    workers = group("workers", "CORE", profile.instance_types[0], nodes) | _data_volume(profile)
    subnet = {"Ec2SubnetId": profile.subnets[0]} if profile.subnets else {}
    return {"InstanceGroups": [group("primary", "MASTER", profile.primary_type, 1), workers], **subnet}


def _fleets(profile: EmrProfile, nodes: int) -> Document:
    primary = {
        "Name": "primary",
        "InstanceFleetType": "MASTER",
        "TargetOnDemandCapacity": 1,
        "InstanceTypeConfigs": [{"InstanceType": profile.primary_type}],
    }
    launch: Document = {"OnDemandSpecification": {"AllocationStrategy": "lowest-price"}}
    if profile.spot:
        launch["SpotSpecification"] = {
            "AllocationStrategy": "price-capacity-optimized",
            "TimeoutDurationMinutes": profile.spot.wait_minutes,
            "TimeoutAction": "SWITCH_TO_ON_DEMAND" if profile.spot.then == "on-demand" else "TERMINATE_CLUSTER",
        }
    workers = {
        "Name": "workers",
        "InstanceFleetType": "CORE",
        "TargetSpotCapacity" if profile.spot else "TargetOnDemandCapacity": nodes,
        "InstanceTypeConfigs": [
            {"InstanceType": kind, "WeightedCapacity": 1} | _data_volume(profile) for kind in profile.instance_types
        ],
        "LaunchSpecifications": launch,
    }
    subnets = {"Ec2SubnetIds": list(profile.subnets)} if profile.subnets else {}
    return {"InstanceFleets": [primary, workers], **subnets}


def _instances(profile: EmrProfile, nodes: int) -> Document:
    instances = (_fleets if profile.uses_fleets else _groups)(profile, nodes)
    # Termination protection would defeat the teardown, the sweeper and the lifetime alike.
    instances |= {"KeepJobFlowAliveWhenNoSteps": True, "TerminationProtected": False}
    optional = {"Ec2KeyName": profile.key_name}
    if groups := profile.security_groups:
        optional |= {
            "EmrManagedMasterSecurityGroup": groups.primary,
            "EmrManagedSlaveSecurityGroup": groups.workers,
            "ServiceAccessSecurityGroup": groups.service_access,
        }
    return instances | {key: value for key, value in optional.items() if value}


def _bootstrap_actions(target: Target, run_folder: Location, files: Location) -> list[Document]:
    def action(name: str, path: Location | str, *arguments: str) -> Document:
        return {"Name": name, "ScriptBootstrapAction": {"Path": str(path), "Args": list(arguments)}}

    profile = target.profile
    # First, so that a later action that hangs cannot keep the cluster alive.
    actions = [action("trainshed: lifetime", files / "lifetime.sh", str(lifetime_minutes(profile)))]
    # Before the environment, so that they can set up a proxy, a package index or a compiler for it.
    for index, own in enumerate(profile.bootstrap):
        path = own.path if Location(own.path).scheme == "s3" else files / own_action_name(index)
        actions.append(action(Location(own.path).name, path, *own.args))
    options = ["--files", str(files), "--reports", str(bootstrap_reports(run_folder))]
    if profile.wheelhouse:
        options += ["--wheelhouse", profile.wheelhouse.rstrip("/")]
    if target.gpus:
        actions.append(action("trainshed: GPU cgroups", files / "gpu-cgroups.sh"))
        options.append("--cuda")
    return [*actions, action("trainshed: environment", files / "node.sh", *options)]


def job_flow(
    target: Target, workers: int, run_folder: Location, attempt: int, files: Location, queries: bool
) -> Document:
    profile = target.profile
    ours = [*(_GPU_SCHEDULING if target.gpus else ()), *([] if profile.spark_version == "3.5" else [_PROMPT_LOGS])]
    tags = profile.tags | {
        # AmazonEMRServicePolicy_v2 grants nothing on a cluster without it.
        "for-use-with-amazon-emr-managed-policies": "true",
        RUN_TAG: run_folder.name,
        LIFETIME_TAG: str(lifetime_minutes(profile)),
    }
    request = {
        "Name": cluster_name(run_folder.uri, attempt),
        "ReleaseLabel": profile.release,
        "Applications": [
            {"Name": name} for name in (("Hadoop", "Spark") if profile.spark_version == "3.5" else ("Spark",))
        ],
        "LogUri": f"{log_folder(run_folder)}/",
        "Instances": _instances(profile, lay_out(target, workers).nodes),
        "EbsRootVolumeSize": profile.root_volume_gib,
        "BootstrapActions": _bootstrap_actions(target, run_folder, files),
        "Configurations": _configurations([*ours, *(_GLUE_CATALOG if queries else ()), *profile.configurations]),
        "AutoTerminationPolicy": {"IdleTimeout": profile.limits.idle_minutes * 60},
        "StepConcurrencyLevel": 1,
        "VisibleToAllUsers": True,
        "ServiceRole": profile.service_role,
        "JobFlowRole": profile.instance_profile,
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
    }
    if profile.security_configuration:
        request["SecurityConfiguration"] = profile.security_configuration
    return request


def step(target: Target, workers: int, run_folder: Location, stage: str) -> Document:
    arguments = ["spark-submit", *submit_arguments(target, workers, run_folder.uri, [stage])]
    # The cluster outlives a failed step, so that lost nodes can be told from a fault in the job.
    return {
        "Name": stage,
        "ActionOnFailure": "CONTINUE",
        "HadoopJarStep": {"Jar": "command-runner.jar", "Args": arguments},
    }


def build_requests(
    target: Target, workers: int, run_folder: Location, attempt: int, files: Location, queries: bool
) -> Requests:
    return Requests(
        job_flow=job_flow(target, workers, run_folder, attempt, files, queries),
        steps=[step(target, workers, run_folder, stage) for stage in stages_of(run_folder)],
    )
