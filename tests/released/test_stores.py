"""What each release stored still opens: its runs show, predict and resume, and its prepared data is reused.

Each folder here is named by a released commit, and holds what `record.py` made with it. Never edit one.
"""

import json
import shutil
from pathlib import Path

import boto3
import pytest

from tests.support.commands import in_process
from tests.support.spark import moto_endpoint
from trainshed.store import Location

CASES = sorted(answers.parent for answers in Path(__file__).parent.glob("*/*/answers.json"))


class ReleasedStore:
    def __init__(self, case, folder):
        self.answers = json.loads((case / "answers.json").read_text())
        self.project = shutil.copytree(case / "project", folder / "project")
        self.store = Location(f"s3://released-{case.name}/store")
        self.result = json.loads((case / "bucket/store/runs/first/result.json").read_text())
        bucket = boto3.Session().resource("s3").create_bucket(Bucket=f"released-{case.name}")
        bucket.objects.all().delete()
        for file in (case / "bucket").rglob("*"):
            if file.is_file():
                bucket.put_object(Key=file.relative_to(case / "bucket").as_posix(), Body=file.read_bytes())

    def command(self, *arguments):
        return in_process(*arguments, f"--store={self.store}", cwd=self.project)


@pytest.fixture(params=CASES, ids=lambda case: f"{case.parent.name}-{case.name}")
def released(request, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_endpoint())
    return ReleasedStore(request.param, tmp_path)


def test_every_kind_of_run_is_pinned():
    assert {case.name for case in CASES} == {"images", "text", "table", "caffe", "averaging", "sweep"}


def test_a_run_shows_whole_and_clean_keeps_what_it_needs(released):
    assert json.loads(released.command("show", "first", "--json")) == released.result
    assert f"on {released.result['test']['samples']} " in released.command("show", "first")
    assert released.command("runs").splitlines()[1].split()[:2] == ["first", "succeeded"]
    assert "step 6/6" in released.command("logs", "first")
    listing = released.command("clean")
    assert "prepared/" not in listing
    assert "snapshots/000000006" not in listing


def test_a_run_predicts_what_its_release_predicted(released):
    released.command("predict", "first", released.answers["predict_input"], "--workers=1", "--output=predicted")
    parts = sorted(released.project.glob("predicted/part-*"))
    rows = [json.loads(line) for part in parts for line in part.read_text().splitlines()]
    assert rows
    for row, expected in zip(rows, released.answers["predictions"], strict=True):
        assert row.keys() == expected.keys()
        for name, value in expected.items():
            assert row[name] == (value if isinstance(value, str) else pytest.approx(value, rel=1e-4, abs=1e-5))


def test_a_run_resumes_on_its_prepared_data_and_ends_as_under_its_release(released):
    steps, prepared = released.answers["resumed_steps"], (released.store / "prepared").walk()
    output = released.command("run", released.answers["recipe"], "--run-id=first", f"--set=train.steps={steps}")
    assert f"Training from step 6 to {steps}" in output
    result = json.loads((released.store / "runs/first/result.json").read())
    assert (result["steps"], result["data"]) == (steps, released.result["data"] | {"reused": True})
    assert (released.store / "prepared").walk() == prepared
    assert result["test"] == pytest.approx(released.answers["resumed_test"], rel=1e-4)
