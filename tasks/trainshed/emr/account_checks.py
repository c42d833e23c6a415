"""What only the account can say about a planned run: its subnets, and whether its nodes may read its files."""

import logging
from collections.abc import Iterable, Mapping

from trainshed.config.emr_profile import EmrProfile
from trainshed.emr.account import Account
from trainshed.emr.client import Document, Refused, Unavailable
from trainshed.emr.names import MANAGED_POLICY_TAG
from trainshed.errors import InputError
from trainshed.store import Location

log = logging.getLogger(__name__)


def is_tagged(resource: Document) -> bool:
    return {"Key": MANAGED_POLICY_TAG, "Value": "true"} in resource.get("Tags", [])


def subnets_of(account: Account, profile: EmrProfile) -> list[Document]:
    """Returns the subnets that the profile names, or else those in which its role can make a cluster."""
    if profile.subnets:
        search: Document = {"SubnetIds": list(profile.subnets)}
    else:
        mark = f"tag:{MANAGED_POLICY_TAG}" if profile.finds_subnets else "default-for-az"
        search = {"Filters": [{"Name": mark, "Values": ["true"]}]}
    found: list[Document] = account.api("ec2").call("describe_subnets", **search)["Subnets"]
    if not found and not profile.finds_subnets:
        raise InputError(f"{account.region} has no default VPC. Set emr.subnets.")
    if not found:
        raise InputError(
            f"No subnet in {account.region} has the tag {MANAGED_POLICY_TAG}=true, which the role "
            f"{profile.service_role} needs. Deploy emr_configs/account/cloudformation.yaml there, or set emr.region "
            "to the stack's Region and emr.subnets to its output Subnets."
        )
    if len(networks := sorted({subnet["VpcId"] for subnet in found})) > 1:
        raise InputError(f"The subnets lie in {' and '.join(networks)}. Set emr.subnets to subnets of one VPC.")
    return sorted(found, key=lambda subnet: subnet["SubnetId"])


def found_subnets(account: Account, profile: EmrProfile) -> tuple[str, ...]:
    if not profile.finds_subnets:
        return profile.subnets
    try:
        found = subnets_of(account, profile)
    except Refused as error:
        if not error.is_denied:
            raise
        log.warning("These credentials may not look for tagged subnets, so EMR takes the default VPC. Set emr.subnets.")
        return ()
    # A fleet takes one subnet in each zone.
    return tuple(sorted({subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in found}.values()))


def _has_no_policy(account: Account, bucket: str) -> bool:
    try:
        account.api("s3").call("get_bucket_policy", Bucket=bucket)
    except Refused as error:
        return error.code == "NoSuchBucketPolicy"
    return False


def check_nodes_can_read(account: Account, instance_profile: str, files: Mapping[str, Iterable[str]]) -> None:
    """Refuses files, given by recipe key, that the nodes' role cannot read. Only a paid cluster would show it."""
    on_s3 = {uri: key for key, uris in files.items() for uri in uris if Location(uri).scheme == "s3"}
    try:
        role = account.role_of_nodes(instance_profile)
        for uri, key in on_s3.items():
            path = uri.removeprefix("s3://").rstrip("/")
            # It may name a file or a folder.
            if all(account.denied(role, ["s3:GetObject"], account.arn("s3", name)) for name in (path, f"{path}/part")):
                problem = (
                    f"{key}: the nodes' role {role.rpartition('/')[2]} may not read {uri}. "
                    "Give the account template its bucket as DataBucket, or add the right to the role."
                )
                if _has_no_policy(account, path.partition("/")[0]):
                    raise InputError(problem)
                log.warning("%s The run goes on, in case the bucket's own policy allows it.", problem)
    except (Refused, Unavailable) as error:
        log.info("The nodes' rights were not checked: %s", error)
