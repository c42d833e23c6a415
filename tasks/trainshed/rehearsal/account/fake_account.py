"""The roles, the network and the quotas of an account in which only the template has been deployed."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache

from trainshed.bundled import bundled_path
from trainshed.config.emr_profile import EmrProfile
from trainshed.emr.client import Document
from trainshed.emr.quotas import Quota
from trainshed.rehearsal.account.policies import Decision, decide
from trainshed.rehearsal.account.template import ZONES, Stack
from trainshed.rehearsal.aws_isolation import ACCOUNT, ADMINISTRATOR_KEY, NODE_KEY, OPERATOR_KEY

OPERATOR, ADMINISTRATOR, STRANGER = "operator", "administrator", "stranger"
"""Roles. The operator has the template's OperatorPolicies and no more. A stranger belongs to another account."""
DEFAULT_SUBNET, DEFAULT_VPC = "subnet-default", "vpc-default"
_EVERYTHING: list[Document] = [{"Effect": "Allow", "Action": "*", "Resource": "*"}]


class ApiError(Exception):
    """Raised to answer a request with one of AWS's error codes."""

    def __init__(self, code: str, message: str, http_status: int = 400) -> None:
        super().__init__(message)
        self.code, self.http_status = code, http_status


class Denied(Exception):
    """Raised when a role's policies do not allow a call. Each service has an error code of its own for it."""


def role_arn(name: str) -> str:
    return name if name.startswith("arn:") else f"arn:aws:iam::{ACCOUNT}:role/{name}"


def tag_keys(prefix: str, tags: Iterable[Document]) -> dict[str, str]:
    """Returns tags as the keys of a policy's conditions."""
    return {f"{prefix}/{tag['Key']}": tag.get("Value", "") for tag in tags}


def account_template() -> str:
    return (bundled_path("emr_configs") / "account" / "cloudformation.yaml").read_text(encoding="utf-8")


@cache
def _aws_policy(arn: str) -> list[Document]:
    from moto.iam.aws_managed_policies import aws_managed_policies_data

    statements: list[Document] = json.loads(aws_managed_policies_data)[arn.rpartition("/")[2]]["Document"]["Statement"]
    return statements


class FakeAccount:
    def __init__(self, profile: EmrProfile | None = None, template: str | None = None) -> None:
        """Deploys the template with the parameters that `profile` needs. What else that names is taken to be right."""
        parameters: Document = {"ExistingCluster": profile.cluster_id or ""} if profile else {}
        parameters |= {"KmsKeys": [profile.kms_key]} if profile and profile.kms_key else {}
        stack = Stack(template or account_template(), parameters)
        own = {
            name: each["PolicyDocument"]["Statement"]
            for name, each in stack.resources("AWS::IAM::ManagedPolicy").items()
        }
        self.statements = {ADMINISTRATOR: _EVERYTHING, STRANGER: []}
        self.statements[OPERATOR] = [each for name in stack.output("OperatorPolicies").split() for each in own[name]]
        self.trust: dict[str, Document] = {}
        for name, role in stack.resources("AWS::IAM::Role").items():
            attached = [own.get(arn) or _aws_policy(arn) for arn in role["ManagedPolicyArns"]]
            inline = [policy["PolicyDocument"]["Statement"] for policy in role["Policies"]]
            self.statements[name] = [each for statements in (*attached, *inline) for each in statements]
            self.trust[name] = role["AssumeRolePolicyDocument"]
        profiles = stack.resources("AWS::IAM::InstanceProfile").values()
        self.instance_profiles: dict[str, str] = {each["InstanceProfileName"]: each["Roles"][0] for each in profiles}
        self._node_role = next(iter(self.instance_profiles.values()))
        self.vpc_tags: dict[str, list[Document]] = {
            name: vpc["Tags"] for name, vpc in stack.resources("AWS::EC2::VPC").items()
        } | {DEFAULT_VPC: []}
        self.subnets = stack.resources("AWS::EC2::Subnet")
        self.group_tags: dict[str, list[Document]] = {}
        self.group_rules: dict[str, list[Document]] = {}
        self.quotas: Counter[Quota] | None = None
        """The quotas, in vCPUs. None sets no limit."""
        self.not_offered: set[str] = set()
        self.assumed: list[str] = []
        """What the profile names that the template does not make, and that so is not judged."""
        if profile:
            self._assume(profile)
        self.subnets[DEFAULT_SUBNET] = {"VpcId": DEFAULT_VPC, "AvailabilityZone": ZONES[0], "Tags": []}

    def _assume(self, profile: EmrProfile) -> None:
        made = next(iter(self.subnets.values()))
        for number, subnet in enumerate(name for name in profile.subnets if name not in self.subnets):
            self.subnets[subnet] = made | {"AvailabilityZone": ZONES[number % len(ZONES)]}
            self.assumed.append(subnet)
        for group in filter(None, dict(profile.security_groups or {}).values()):
            self.group_tags[group] = made["Tags"]
            self.assumed.append(group)
        service, nodes = (name.rpartition("/")[2] for name in (profile.service_role, profile.instance_profile))
        if nodes not in self.instance_profiles:
            self.instance_profiles[nodes] = self._node_role = nodes
        for role, given in ((service, profile.service_role), (self._node_role, self._node_role)):
            if role not in self.statements:
                self.statements[role] = _EVERYTHING
                self.trust[role] = {"Statement": [{"Principal": {"Service": "elasticmapreduce.amazonaws.com"}}]}
                for holder in {OPERATOR, service} & self.statements.keys():
                    passing = {"Effect": "Allow", "Action": "iam:PassRole", "Resource": role_arn(given)}
                    self.statements[holder] = [*self.statements[holder], passing]
                self.assumed.append(role)

    def role_of_key(self, access_key: str) -> str:
        return {OPERATOR_KEY: OPERATOR, NODE_KEY: self._node_role, ADMINISTRATOR_KEY: ADMINISTRATOR}.get(
            access_key, STRANGER
        )

    def decision(self, role: str, action: str, resource: str, context: Mapping[str, str] | None = None) -> Decision:
        return decide(self.statements.get(role.rpartition("/")[2], []), action, resource, context or {})

    def require(self, role: str, action: str, resource: str = "*", context: Mapping[str, str] | None = None) -> None:
        if self.decision(role, action, resource, context) != "allowed":
            raise Denied(f"User: {role_arn(role)} is not authorized to perform: {action} on resource: {resource}")
