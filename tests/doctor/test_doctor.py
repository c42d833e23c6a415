import json

import boto3
import pytest
import yaml

from trainshed.config.target import load_target
from trainshed.doctor import examine
from trainshed.store import Location


def states(target, store):
    return {finding.subject: finding for finding in examine(load_target(str(target)), store)}


def failed(findings):
    return {subject for subject, finding in findings.items() if finding.state != "ok"}


def test_this_machine_passes_until_java_and_the_disk_are_missing(tmp_path, monkeypatch):
    store = Location(str(tmp_path))
    assert failed(states("local", store)) == set()
    assert store.children() == []
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("TRAINSHED_CACHE", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr("trainshed.doctor.machine._LEAST_FREE_BYTES", 2**70)
    findings = states("local", store)
    assert failed(findings) == {"Java", "scratch disk", "store's disk"}
    assert "python -m trainshed.spark.java" in findings["Java"].text


def test_an_account_passes_once_each_remedy_is_followed(tmp_path, s3):
    def profile(subnet):
        emr = {"subnets": subnet, "service_role": "doctors-service", "instance_profile": "doctors-node"}
        (tmp_path / "mine.yaml").write_text(yaml.safe_dump({"extends": "gpu", "emr": emr}))
        return tmp_path / "mine.yaml"

    findings = states(profile("subnet-0123456789abcdef0"), Location("s3://absent-bucket/store"))
    assert failed(findings) == {"bucket", "service role", "node role", "subnets"}
    assert "cloudformation.yaml" in findings["node role"].text

    session = boto3.Session()
    iam, subnet = session.client("iam"), session.client("ec2").describe_subnets()["Subnets"][0]["SubnetId"]
    trust = {"Effect": "Allow", "Principal": {"Service": "elasticmapreduce.amazonaws.com"}, "Action": "sts:AssumeRole"}
    iam.create_role(RoleName="doctors-service", AssumeRolePolicyDocument=json.dumps({"Statement": [trust]}))
    iam.create_instance_profile(InstanceProfileName="doctors-node")
    assert failed(states(profile(subnet), s3)) == {"node role"}
    iam.add_role_to_instance_profile(InstanceProfileName="doctors-node", RoleName="doctors-service")
    assert failed(states(profile(subnet), s3)) == set()


@pytest.mark.parametrize(
    ("variable", "subject"), [("AWS_ACCESS_KEY_ID", "credentials"), ("AWS_DEFAULT_REGION", "Region")]
)
def test_without_credentials_or_a_region_nothing_else_is_tried(s3, monkeypatch, variable, subject):
    monkeypatch.delenv(variable)
    findings = states("gpu", s3)
    assert failed(findings) == {subject}
    assert "bucket" not in findings
