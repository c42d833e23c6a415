"""The calls to STS, EC2, IAM and Service Quotas with which `plan` and `doctor` look at the fake account."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from trainshed.emr.client import Document
from trainshed.rehearsal.account.fake_account import DEFAULT_VPC, STRANGER, ApiError, FakeAccount, role_arn, tag_keys
from trainshed.rehearsal.aws_isolation import ACCOUNT

_OTHER_ACCOUNT = "210987654321"
_NO_LIMIT = 10_000


def _named(kind: str, known: Mapping[str, Any], names: list[str] | None) -> dict[str, Any]:
    if unknown := sorted(set(names or ()) - known.keys()):
        raise ApiError(f"Invalid{kind}.NotFound", f"The ID '{unknown[0]}' does not exist")
    return {name: known[name] for name in names or known}


def _filter(request: Document, name: str) -> list[str]:
    return next((each["Values"] for each in request.get("Filters", []) if each["Name"] == name), [])


def _subnets(account: FakeAccount, request: Document) -> list[Document]:
    found = []
    for name, subnet in _named("SubnetID", account.subnets, request.get("SubnetIds")).items():
        facts = {key.replace("/", ":", 1): value for key, value in tag_keys("tag", subnet["Tags"]).items()}
        facts["default-for-az"] = str(subnet["VpcId"] == DEFAULT_VPC).lower()
        if all(facts.get(each["Name"]) in each["Values"] for each in request.get("Filters", [])):
            found.append({"SubnetId": name, "AvailableIpAddressCount": 4091} | subnet)
    return found


def _role(account: FakeAccount, name: str) -> Document:
    if name not in account.statements:
        raise ApiError("NoSuchEntity", f"The role with name {name} cannot be found.", 404)
    trust = quote(json.dumps(account.trust.get(name, {})))
    return {"RoleName": name, "Arn": role_arn(name), "AssumeRolePolicyDocument": trust}


def _simulated(account: FakeAccount, request: Document) -> list[Document]:
    role = _role(account, request["PolicySourceArn"].rpartition("/")[2])["RoleName"]
    context = {each["ContextKeyName"]: each["ContextKeyValues"][0] for each in request.get("ContextEntries", [])}
    return [
        {"EvalActionName": action, "EvalDecision": account.decision(role, action, request["ResourceArns"][0], context)}
        for action in request["ActionNames"]
    ]


def look_up(account: FakeAccount, role: str, service: str, operation: str, request: Document) -> Document:
    if operation == "GetCallerIdentity":
        number = _OTHER_ACCOUNT if role == STRANGER else ACCOUNT
        return {"Account": number, "Arn": f"arn:aws:sts::{number}:assumed-role/{role}/rehearsal"}
    account.require(role, f"{service}:{operation}")
    match operation:
        case "DescribeSubnets":
            return {"Subnets": _subnets(account, request)}
        case "DescribeVpcs":
            networks = _named("VpcID", account.vpc_tags, request.get("VpcIds"))
            return {"Vpcs": [{"VpcId": name, "Tags": tags} for name, tags in networks.items()]}
        case "DescribeSecurityGroups":
            groups = _named("Group", account.group_tags, request.get("GroupIds"))
            found = [
                {"GroupId": n, "Tags": t, "IpPermissions": account.group_rules.get(n, [])} for n, t in groups.items()
            ]
            return {"SecurityGroups": found}
        case "DescribeInstanceTypeOfferings":
            kinds = set(_filter(request, "instance-type")) - account.not_offered
            places = [
                {"InstanceType": kind, "Location": zone} for kind in kinds for zone in _filter(request, "location")
            ]
            return {"InstanceTypeOfferings": places}
        case "GetRole":
            return {"Role": _role(account, request["RoleName"])}
        case "GetInstanceProfile":
            if (name := request["InstanceProfileName"]) not in account.instance_profiles:
                raise ApiError("NoSuchEntity", f"Instance Profile {name} cannot be found.", 404)
            return {"InstanceProfile": {"Roles": [_role(account, account.instance_profiles[name])]}}
        case "SimulatePrincipalPolicy":
            return {"EvaluationResults": _simulated(account, request)}
        case "GetServiceQuota":
            vcpus = sum(count for quota, count in (account.quotas or {}).items() if quota.code == request["QuotaCode"])
            return {"Quota": {"Value": _NO_LIMIT if account.quotas is None else vcpus}}
    raise ApiError("InvalidAction", f"A rehearsal has no {service}:{operation}.")
