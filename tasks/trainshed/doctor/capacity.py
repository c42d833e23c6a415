"""Checks that the account's quotas and its subnets' zones allow a run's instances."""

from trainshed.config.emr_profile import EmrProfile
from trainshed.emr.account import Account
from trainshed.emr.account_checks import subnets_of
from trainshed.emr.instances import wanted_in
from trainshed.emr.quotas import most_vcpus
from trainshed.emr.requests import Requests
from trainshed.errors import InputError


def check_offerings(account: Account, profile: EmrProfile, requests: Requests) -> str:
    zones = sorted({subnet["AvailabilityZone"] for subnet in subnets_of(account, profile)})
    filters = [{"Name": "instance-type", "Values": list(profile.all_types)}, {"Name": "location", "Values": zones}]
    reply = account.api("ec2").call(
        "describe_instance_type_offerings", LocationType="availability-zone", Filters=filters
    )
    offered = {(each["InstanceType"], each["Location"]) for each in reply["InstanceTypeOfferings"]}
    for job_flow in filter(None, [requests.prepare_job_flow, requests.job_flow]):
        # A cluster lies in one zone.
        usable = zones
        for wanted in wanted_in(job_flow):
            if not (left := [zone for zone in usable if any((kind, zone) in offered for kind in wanted.types)]):
                raise InputError(
                    f"EC2 offers no {' or '.join(wanted.types)} in {', '.join(usable)}. "
                    "Choose other types, more zones or another Region."
                )
            usable = left
    return f"offered in {', '.join(usable)}"


def check_quotas(account: Account, requests: Requests) -> str:
    needed = most_vcpus(requests.job_flow)
    # The cluster that prepared is still terminating when the next one starts.
    needed.update(most_vcpus(requests.prepare_job_flow) if requests.prepare_job_flow else {})
    quotas = account.api("service-quotas")
    granted = {
        quota: quotas.call("get_service_quota", ServiceCode="ec2", QuotaCode=quota.code)["Quota"]["Value"]
        for quota in needed
    }
    short = [
        f"'{quota.name}' is {granted[quota]:g} vCPUs, and a run may need {vcpus}"
        for quota, vcpus in needed.items()
        if granted[quota] < vcpus
    ]
    if short:
        raise InputError(f"{'; '.join(short)}. Ask for twice that in Service Quotas, under EC2.")
    return f"enough for {int(min(granted[quota] // vcpus for quota, vcpus in needed.items()))} such clusters at once"
