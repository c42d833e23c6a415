"""Checks the AWS account of an EMR target. It creates nothing but one small object, which it removes."""

from collections.abc import Callable, Iterator
from functools import partial

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from trainshed.config.target import Target
from trainshed.doctor.findings import Finding
from trainshed.doctor.machine import examine_store
from trainshed.spark.sizing import lay_out
from trainshed.store import Location

_CONFIG = Config(connect_timeout=10, read_timeout=20, retries={"max_attempts": 1})
_DENIED = ("AccessDenied", "AccessDeniedException", "UnauthorizedOperation")
_TEMPLATE = "Deploy emr_configs/account/cloudformation.yaml"


def _asked(subject: str, remedy: str, ask: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, "ok", ask())
    except ClientError as error:
        code, call = error.response["Error"].get("Code"), error.operation_name
        # A run needs fewer permissions than these checks do, so a denied check proves nothing.
        if code in _DENIED and subject not in ("credentials", "EMR"):
            return Finding(subject, "unknown", f"These credentials may not call {call}. Ask an administrator to look.")
        return Finding(subject, "FAILED", f"{call} answers {code}. {remedy}")
    except (BotoCoreError, ValueError) as error:
        return Finding(subject, "FAILED", f"{str(error).rstrip('.')}. {remedy}")


def examine_account(target: Target, store: Location) -> Iterator[Finding]:
    profile = target.profile
    lay_out(target, 1)
    try:
        session = boto3.Session(region_name=profile.region)
    except BotoCoreError as error:
        yield Finding("credentials", "FAILED", f"{error}. Correct AWS_PROFILE, or run `aws configure`.")
        return
    client = partial(session.client, config=_CONFIG)
    if not session.region_name:
        yield Finding("Region", "FAILED", "None is set. Set emr.region in the profile, or AWS_DEFAULT_REGION.")
        return
    sign_in = "Run `aws configure` or `aws sso login`, or set AWS_PROFILE."
    yield (identity := _asked("credentials", sign_in, lambda: str(client("sts").get_caller_identity()["Arn"])))
    if identity.state == "FAILED":
        return

    def emr() -> str:
        client("emr").list_clusters(ClusterStates=["WAITING"])
        return f"answers in {session.region_name}"

    def service_role() -> str:
        role = client("iam").get_role(RoleName=profile.service_role.rpartition("/")[2])["Role"]
        if "elasticmapreduce" not in str(role["AssumeRolePolicyDocument"]):
            raise ValueError(f"{profile.service_role} does not trust EMR")
        return profile.service_role

    def node_role() -> str:
        name = profile.instance_profile.rpartition("/")[2]
        if not client("iam").get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]:
            raise ValueError(f"The instance profile {name} has no role")
        return name

    def subnets() -> str:
        if not profile.subnets:
            if not client("ec2").describe_subnets(Filters=[{"Name": "default-for-az", "Values": ["true"]}])["Subnets"]:
                raise ValueError("The profile names none, and the Region has no default VPC")
            return "those of the default VPC"
        found = client("ec2").describe_subnets(SubnetIds=list(profile.subnets))["Subnets"]
        for subnet in found:
            if subnet["AvailableIpAddressCount"] < 2:
                raise ValueError(f"{subnet['SubnetId']} has no free addresses")
        return ", ".join(f"{subnet['SubnetId']} in {subnet['AvailabilityZone']}" for subnet in found)

    yield _asked("EMR", "Attach the template's OperatorPolicies to these credentials.", emr)
    if store.scheme == "s3":
        yield examine_store(store, "bucket")
    else:
        yield Finding("bucket", "FAILED", f"A cluster cannot reach {store}. Give --store s3://BUCKET/trainshed.")
    yield _asked("service role", f"{_TEMPLATE}, or correct emr.service_role.", service_role)
    yield _asked("node role", f"{_TEMPLATE}, or correct emr.instance_profile.", node_role)
    yield _asked("subnets", f"Set emr.subnets to subnets in {session.region_name}.", subnets)
