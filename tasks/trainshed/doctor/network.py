"""Checks a profile's network: who can reach the workers, and the tag that the template's service role needs."""

from trainshed.config.emr_profile import SERVICE_ROLE, EmrProfile
from trainshed.emr.account import Account
from trainshed.emr.account_checks import is_tagged, subnets_of
from trainshed.emr.names import MANAGED_POLICY_TAG
from trainshed.errors import InputError

# Where Linux begins to choose free ports.
_LOWEST_WORKER_PORT = 32768


def _untagged(account: Account, profile: EmrProfile, network: str) -> list[str]:
    ec2 = account.api("ec2")
    if groups := [name for name in dict(profile.security_groups or {}).values() if name]:
        found = ec2.call("describe_security_groups", GroupIds=groups)["SecurityGroups"]
        return [group["GroupId"] for group in found if not is_tagged(group)]
    # EMR makes its own groups in it.
    return [vpc["VpcId"] for vpc in ec2.call("describe_vpcs", VpcIds=[network])["Vpcs"] if not is_tagged(vpc)]


def check_security_groups(account: Account, profile: EmrProfile) -> str:
    """Refuses a rule that lets other machines than the cluster's own reach a worker's port."""
    ec2, named = account.api("ec2"), profile.security_groups
    if named:
        groups = ec2.call("describe_security_groups", GroupIds=[named.primary, named.workers])["SecurityGroups"]
    else:
        network = {"Name": "vpc-id", "Values": [subnets_of(account, profile)[0]["VpcId"]]}
        emrs = {"Name": "group-name", "Values": ["ElasticMapReduce-master*", "ElasticMapReduce-slave*"]}
        groups = ec2.call("describe_security_groups", Filters=[network, emrs])["SecurityGroups"]
    own = {group["GroupId"] for group in groups}
    for group in groups:
        for rule in group.get("IpPermissions", []):
            kinds = {"IpRanges": "CidrIp", "Ipv6Ranges": "CidrIpv6", "PrefixListIds": "PrefixListId"}
            sources = [
                each[key]
                for kind, key in (kinds | {"UserIdGroupPairs": "GroupId"}).items()
                for each in rule.get(kind, [])
            ]
            is_open = rule["IpProtocol"] in ("tcp", "6", "-1") and rule.get("ToPort", 65535) >= _LOWEST_WORKER_PORT
            if is_open and (others := [source for source in sources if source not in own]):
                raise InputError(
                    f"{group['GroupId']} lets {others[0]} reach the workers' ports, where anyone can run code. Remove "
                    f"that rule, or end it below port {_LOWEST_WORKER_PORT}."
                )
    return f"only {' and '.join(sorted(own))} reach the workers" if own else "EMR will make its own"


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
