"""Reads the account template as CloudFormation would, with as many of its functions as the template uses."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from trainshed.emr.client import Document
from trainshed.rehearsal.aws_isolation import ACCOUNT, BUCKET, REGION

ZONES = [f"{REGION}{letter}" for letter in "abcdef"]
_NO_VALUE = object()


class _Loader(yaml.SafeLoader):
    """Reads `!Ref x` as `{"!Ref": "x"}`."""


def _function(loader: _Loader, name: str, node: Any) -> Document:
    is_list = isinstance(node, yaml.SequenceNode)
    return {f"!{name}": loader.construct_sequence(node, deep=True) if is_list else loader.construct_scalar(node)}


_Loader.add_multi_constructor("!", _function)


class Stack:
    """A deployed template. A resource's id is its kind and its name in the template, as in `subnet-subneta`."""

    def __init__(self, text: str, parameters: Mapping[str, Any]) -> None:
        self._template = yaml.load(text, _Loader)
        self._values: dict[str, Any] = {
            name: [declared["Default"]] if declared["Type"] == "CommaDelimitedList" else str(declared["Default"])
            for name, declared in self._template["Parameters"].items()
        }
        self._values |= {"AWS::Partition": "aws", "AWS::Region": REGION, "AWS::AccountId": ACCOUNT}
        self._values |= {"AWS::NoValue": _NO_VALUE, "Bucket": BUCKET, **parameters}

    def resources(self, kind: str) -> dict[str, Document]:
        """Returns the properties of each resource of a type such as AWS::IAM::Role, by its id."""
        return {
            self._reference(name): self._resolved(resource["Properties"])
            for name, resource in self._template["Resources"].items()
            if resource["Type"] == kind and ("Condition" not in resource or self._holds(resource["Condition"]))
        }

    def output(self, name: str) -> str:
        return str(self._resolved(self._template["Outputs"][name]["Value"]))

    def _holds(self, condition: str) -> bool:
        return bool(self._resolved(self._template["Conditions"][condition]))

    def _reference(self, name: str) -> Any:
        if name in self._values:
            return self._values[name]
        if name == "Bucket.Arn":
            return f"arn:aws:s3:::{BUCKET}"
        resource = self._template["Resources"][name.removesuffix(".Arn")]
        if role := resource["Properties"].get("RoleName"):
            return f"arn:aws:iam::{ACCOUNT}:role/{role}" if name.endswith(".Arn") else role
        return f"{resource['Type'].rpartition(':')[2]}-{name}".lower()

    def _resolved(self, value: Any) -> Any:
        if isinstance(value, list):
            return [item for item in map(self._resolved, value) if item is not _NO_VALUE]
        if not isinstance(value, dict):
            return value
        match value:
            case {"!If": [condition, chosen, other]}:
                return self._resolved(chosen if self._holds(condition) else other)
            case {"!Sub": given}:
                text, own = (given, {}) if isinstance(given, str) else self._resolved(given)
                return re.sub(r"\$\{(.+?)\}", lambda found: own.get(found[1]) or self._reference(found[1]), text)
        match inner := {key: self._resolved(item) for key, item in value.items()}:
            case {"!Ref": name} | {"!GetAtt": name}:
                return self._reference(name)
            case {"!Condition": name}:
                return self._holds(name)
            case {"!Equals": [left, right]}:
                return left == right
            case {"!Not": [holds]}:
                return not holds
            case {"!And": conditions}:
                return all(conditions)
            case {"!Join": [separator, parts]}:
                return separator.join(parts)
            case {"!Select": [index, choices]}:
                return choices[index]
            case {"!GetAZs": _}:
                return ZONES
        return inner
