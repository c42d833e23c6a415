"""The EMR part of a target. docs/emr.md describes every key."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from trainshed.config.settings import Settings, suggestion
from trainshed.config.values import ScalarText

# Earlier releases have no Python 3.11.
_RELEASE = r"^emr-(7\.[1-9]\d*|spark-8\.\d+)\.\d+$"


SERVICE_ROLE = "trainshed-emr-service"
_SHAPE_A_NEW_CLUSTER = (
    *("spot", "prepare", "custom_ami", "capacity_reservation", "data_volume_gib", "subnets", "security_groups"),
    *("security_configuration", "key_name", "tags", "configurations", "bootstrap"),
)

Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Hardware(Settings):
    cores: PositiveInt
    gpus: NonNegativeInt = 0
    yarn_mib: PositiveInt
    gbit: PositiveFloat | None = None
    """The bandwidth that the type sustains. Small ones reach what AWS advertises only in bursts."""


class Spot(Settings):
    wait_minutes: Annotated[int, Field(ge=5, le=1440)] = 15
    then: Literal["on-demand", "fail"] = "on-demand"
    driver_type: str = "m5.xlarge"


class PrepareNodes(Settings):
    instance_types: Annotated[Names, Field(min_length=1)] = ("m5.2xlarge",)
    nodes: PositiveInt = 2


class Limits(Settings):
    max_nodes: PositiveInt = 64
    idle_minutes: Annotated[int, Field(ge=1, le=10_080)] = 15
    start_minutes: PositiveFloat = 45.0
    capacity_minutes: PositiveFloat | None = None
    step_hours: PositiveFloat | None = None
    lifetime_hours: PositiveFloat = 24.0
    replacements: NonNegativeInt = 2


class Configuration(Settings):
    """An entry of EMR's `Configurations`, spelled as in AWS's documentation so that examples can be pasted."""

    Classification: str
    Properties: dict[str, ScalarText] = Field(default_factory=dict)
    Configurations: tuple["Configuration", ...] = ()


class BootstrapAction(Settings):
    path: str
    args: tuple[ScalarText, ...] = ()


class SecurityGroups(Settings):
    primary: str
    workers: str
    service_access: str | None = None


class EmrProfile(Settings):
    release: str = "emr-7.14.0"
    region: str | None = None
    connection: str | None = None
    cluster_id: Annotated[str, Field(pattern=r"^j-[0-9A-Z]+$")] | None = None
    instance_types: Annotated[Names, Field(min_length=1)]
    primary_type: str = "m5.xlarge"
    spot: Spot | None = None
    prepare: PrepareNodes | None = None
    custom_ami: Annotated[str, Field(pattern=r"^ami-[0-9a-f]+$")] | None = None
    capacity_reservation: Annotated[str, Field(pattern=r"^(open|none|arn:aws[\w-]*:resource-groups:.+)$")] | None = None
    kms_key: Annotated[str, Field(pattern=r"^arn:aws[\w-]*:kms:[\w-]+:\d{12}:key/[\w-]+$")] | None = None
    hardware: dict[str, Hardware] = Field(default_factory=dict)
    root_volume_gib: Annotated[int, Field(ge=15, le=100)] = 50
    data_volume_gib: PositiveInt | None = None
    subnets: Names = ()
    security_groups: SecurityGroups | None = None
    security_configuration: str | None = None
    key_name: str | None = None
    service_role: str = SERVICE_ROLE
    instance_profile: str = "trainshed-emr-node"
    tags: dict[str, ScalarText] = Field(default_factory=dict)
    configurations: tuple[Configuration, ...] = ()
    bootstrap: tuple[BootstrapAction, ...] = ()
    wheelhouse: Annotated[str, Field(pattern=r"^s3://.+")] | None = None
    prices: str | None = None
    limits: Limits = Limits()
    poll_seconds: PositiveFloat = 30.0

    @property
    def uses_fleets(self) -> bool:
        chooses = len(self.instance_types) > 1 or len(self.subnets) > 1 or self.finds_subnets
        return chooses or self.spot is not None or self.capacity_reservation is not None

    @property
    def finds_subnets(self) -> bool:
        """Whether to look subnets up by tag. The template's role needs the tag, which a default VPC's lack."""
        return not self.subnets and not self.cluster_id and self.service_role == SERVICE_ROLE

    @property
    def other_nodes(self) -> tuple[str, ...]:
        """The types of the on-demand nodes that hold no worker."""
        return (self.primary_type, self.spot.driver_type) if self.spot else (self.primary_type,)

    @property
    def all_types(self) -> tuple[str, ...]:
        return (*self.instance_types, *self.other_nodes, *(self.prepare.instance_types if self.prepare else ()))

    @property
    def capacity_minutes(self) -> float:
        """How long EC2 may take to supply a new cluster's nodes."""
        return self.limits.capacity_minutes or 15 + (self.spot.wait_minutes if self.spot else 0)

    @property
    def spark_version(self) -> str:
        if self.release.startswith("emr-7."):
            return "3.5"
        return "4.0" if self.release.startswith("emr-spark-8.0.") else "4.1"

    @field_validator("release")
    @classmethod
    def _is_supported(cls, release: str) -> str:
        if not re.fullmatch(_RELEASE, release):
            raise ValueError(f"{release} is not supported. Use emr-7.1.0 or a later 7.x, or emr-spark-8.x.")
        return release

    @field_validator("tags")
    @classmethod
    def _leaves_our_tags_alone(cls, tags: dict[str, str]) -> dict[str, str]:
        for key in tags:
            if key.startswith(("trainshed:", "aws:")):
                raise ValueError(f"the tag '{key}' is reserved. Choose another prefix.")
        return tags

    @model_validator(mode="after")
    def _leaves_an_existing_cluster_alone(self) -> Self:
        if self.cluster_id and (keys := [key for key in _SHAPE_A_NEW_CLUSTER if getattr(self, key)]):
            raise ValueError(
                f"{', '.join(keys)} would shape a new cluster, and {self.cluster_id} is never changed. "
                "Remove that, or cluster_id."
            )
        return self

    @model_validator(mode="after")
    def _knows_its_hardware(self) -> Self:
        if len(set(self.instance_types)) < len(self.instance_types):
            raise ValueError("instance_types names a type twice. Remove one.")
        for name in (*self.instance_types, *(self.prepare.instance_types if self.prepare else ())):
            if name not in self.hardware:
                advice = suggestion(name, self.hardware)
                raise ValueError(f"the instance type '{name}' is unknown. Describe it under emr.hardware. {advice}")
        return self
