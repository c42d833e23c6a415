"""Checks a request against botocore's model of EMR, and against the limits that botocore leaves to the service."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import botocore.session
from botocore.validate import ParamValidator

from trainshed.emr.client import Document

MAX_STEP_CHARACTERS = 10_240
MAX_BOOTSTRAP_ACTIONS = 16
MAX_STEPS_PER_REQUEST = 100
MAX_TAGS = 50
MAX_CLUSTERS_PER_TERMINATION = 10
IDLE_SECONDS = range(60, 604_801)
_TAG_TEXT = re.compile(r"[\w .:/=+\-@]*")


@cache
def _model() -> Any:
    return botocore.session.get_session().get_service_model("emr")


def problems_in(operation: str, request: Document) -> list[str]:
    """Returns the reasons why EMR would refuse the request. `operation` is the API's name, such as RunJobFlow."""
    shape = _model().operation_model(operation).input_shape
    report = ParamValidator().validate(request, shape)
    if report.has_errors():
        return list(report.generate_report().splitlines())
    problems = [*_limit_violations(shape, request, operation), *_in_steps(request.get("Steps", []))]
    if operation == "RunJobFlow":
        problems += [*_in_cluster(request), *_in_instances(request["Instances"]), *_in_tags(request.get("Tags", []))]
    if len(request.get("JobFlowIds", ())) > MAX_CLUSTERS_PER_TERMINATION:
        problems.append(f"one request can name only {MAX_CLUSTERS_PER_TERMINATION} clusters")
    return problems


def _limit_violations(shape: Any, value: Any, path: str) -> Iterator[str]:
    """Yields violations of the model's maximums and enums, which botocore's own validator ignores."""
    size = len(value) if isinstance(value, str | list) else value
    if "max" in shape.metadata and isinstance(size, int | float) and size > shape.metadata["max"]:
        yield f"{path} is too large: {size}, where {shape.metadata['max']} is the most"
    if "enum" in shape.metadata and value not in shape.metadata["enum"]:
        yield f"{path} is '{value}', and must be one of {', '.join(shape.metadata['enum'])}"
    if shape.type_name == "structure":
        for name, member in value.items():
            yield from _limit_violations(shape.members[name], member, f"{path}.{name}")
    elif shape.type_name == "list":
        for index, item in enumerate(value):
            yield from _limit_violations(shape.member, item, f"{path}[{index}]")


def _in_steps(steps: list[Document]) -> Iterator[str]:
    if len(steps) > MAX_STEPS_PER_REQUEST:
        yield f"{len(steps)} steps are more than the {MAX_STEPS_PER_REQUEST} that one request can add"
    for step in steps:
        jar = step["HadoopJarStep"]
        length = sum(map(len, [jar["Jar"], jar.get("MainClass", ""), *jar.get("Args", [])]))
        if length > MAX_STEP_CHARACTERS:
            yield f"the step '{step['Name']}' has {length} characters, where {MAX_STEP_CHARACTERS} is the most"


def _in_cluster(request: Document) -> Iterator[str]:
    if forbidden := set(request["Name"]) & set("<>$|`"):
        yield f"a cluster's name cannot hold {' '.join(sorted(forbidden))}"
    if (actions := len(request.get("BootstrapActions", []))) > MAX_BOOTSTRAP_ACTIONS:
        yield f"there are {actions} bootstrap actions, where {MAX_BOOTSTRAP_ACTIONS} is the most"
    if request.get("AutoTerminationPolicy", {}).get("IdleTimeout", IDLE_SECONDS.start) not in IDLE_SECONDS:
        yield f"the idle timeout must lie between {IDLE_SECONDS.start} and {IDLE_SECONDS[-1]} seconds"
    if not 15 <= request.get("EbsRootVolumeSize", 15) <= 100:
        yield "the root volume must have between 15 and 100 GiB"
    classifications = [entry.get("Classification") for entry in request.get("Configurations", [])]
    if len(set(classifications)) < len(classifications):
        yield "a classification is configured twice"


def _in_instances(instances: Document) -> Iterator[str]:
    if "InstanceFleets" in instances and "InstanceGroups" in instances:
        yield "a cluster has instance fleets or instance groups, never both"
    if "Ec2SubnetIds" in instances and "InstanceFleets" not in instances:
        yield "only instance fleets can choose among subnets"
    for fleet in instances.get("InstanceFleets", []):
        launch = fleet.get("LaunchSpecifications", {})
        most = 30 if any("AllocationStrategy" in way for way in launch.values()) else 5
        if (types := len(fleet.get("InstanceTypeConfigs", []))) > most:
            yield f"the fleet '{fleet.get('Name')}' has {types} instance types, where {most} is the most"
        if not 5 <= launch.get("SpotSpecification", {}).get("TimeoutDurationMinutes", 5) <= 1440:
            yield "the wait for Spot capacity must lie between 5 and 1440 minutes"


def _in_tags(tags: list[Document]) -> Iterator[str]:
    if len(tags) > MAX_TAGS:
        yield f"there are {len(tags)} tags, where {MAX_TAGS} is the most"
    for tag in tags:
        key, value = tag.get("Key", ""), tag.get("Value", "")
        if not (1 <= len(key) <= 128 and len(value) <= 256 and _TAG_TEXT.fullmatch(key + value)):
            yield (
                f"the tag '{key}' is invalid: a key has 1 to 128 characters and a value up to 256, "
                "of letters, digits, spaces and _ . : / = + - @"
            )
