"""Checks a profile's network, and the tag without which the template's service role may not use it."""

from trainshed.config.emr_profile import SERVICE_ROLE, EmrProfile
from trainshed.emr.account import Account
from trainshed.emr.account_checks import is_tagged, subnets_of
from trainshed.emr.names import MANAGED_POLICY_TAG
from trainshed.errors import InputError


def _untagged(account: Account, profile: EmrProfile, network: str) -> list[str]:
    ec2 = account.api("ec2")
    if groups := [name for name in dict(profile.security_groups or {}).values() if name]:
        found = ec2.call("describe_security_groups", GroupIds=groups)["SecurityGroups"]
        return [group["GroupId"] for group in found if not is_tagged(group)]
    # EMR makes its own groups in it.
    return [vpc["VpcId"] for vpc in ec2.call("describe_vpcs", VpcIds=[network])["Vpcs"] if not is_tagged(vpc)]


def check_network(account: Account, profile: EmrProfile) -> str:
    subnets = subnets_of(account, profile)
    for subnet in subnets:
        if subnet["AvailableIpAddressCount"] < 2:
            raise InputError(f"{subnet['SubnetId']} has no free addresses. Name another in emr.subnets.")
    untagged = [subnet["SubnetId"] for subnet in subnets if not is_tagged(subnet)]
    untagged += _untagged(account, profile, subnets[0]["VpcId"])
    # What another role needs shows in the simulation of its rights.
    if untagged and profile.service_role == SERVICE_ROLE:
        raise InputError(
            f"{SERVICE_ROLE} may not use {', '.join(untagged)} without a tag. Add it: "
            f"aws ec2 create-tags --resources {' '.join(untagged)} --tags Key={MANAGED_POLICY_TAG},Value=true"
        )
    return ", ".join(f"{subnet['SubnetId']} in {subnet['AvailabilityZone']}" for subnet in subnets)
