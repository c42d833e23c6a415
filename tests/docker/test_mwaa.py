"""The extra `airflow` can be installed on the MWAA version that the docs name."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
WANTED = [*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["airflow"]]
VERSION = re.search(r"Choose Airflow (\d+\.\d+\.\d+)", (ROOT / "docs" / "operations.md").read_text())[1]
CONSTRAINTS = Path(__file__).with_name(f"mwaa-{VERSION}-constraints.txt")


def test_each_floor_admits_mwaas_pin():
    pins = dict(line.split("==") for line in CONSTRAINTS.read_text().splitlines() if "==" in line)
    pinned = [wanted for wanted in map(Requirement, WANTED) if wanted.name in pins]
    assert len(pinned) == len(pins.keys() - {"aiobotocore", "botocore"})
    assert [str(wanted) for wanted in pinned if pins[wanted.name] not in wanted.specifier] == []


@pytest.mark.extended
def test_pip_resolves_it_for_mwaas_python(tmp_path):
    for_mwaa = ["--python-version=3.12", "--only-binary=:all:", f"--constraint={CONSTRAINTS}"]
    # `install --dry-run` would hold each package to this Python, whichever it is told.
    pip = [sys.executable, "-m", "pip", "download", f"--dest={tmp_path}", *for_mwaa, *WANTED]
    resolved = subprocess.run(pip, capture_output=True, text=True)
    assert resolved.returncode == 0, resolved.stderr
    assert list(tmp_path.glob(f"apache_airflow-{VERSION}-*.whl"))
