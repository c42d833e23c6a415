"""The package works away from its checkout, and the docs' commands work as they are written."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import Command, trainshed

CHECKOUT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.slow


def wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, CHECKOUT], check=True
    )
    return next(folder.glob("*.whl"))


def git_url(_):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


def installed(folder, source):
    """The `bin` of an environment that has it, and an empty folder to work in."""
    environment, empty = folder / "environment", folder / "empty"
    empty.mkdir()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment], check=True)
    # Borrows the dependencies. A path added this way does not bring the editable checkout with it.
    (packages,) = environment.glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    python = environment / "bin" / "python"
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--ignore-installed", source(folder)]
    subprocess.run([python, "-m", "pip", *install], check=True, cwd=empty)
    where = subprocess.check_output([python, "-c", "import trainshed; print(trainshed.__file__)"], cwd=empty, text=True)
    assert Path(where.strip()).is_relative_to(packages)
    return environment / "bin", empty


@pytest.mark.acceptance
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_digits_in_an_empty_folder(tmp_path, source):
    programs, empty = installed(tmp_path, source)
    trainshed("run", "digits", program=[programs / "trainshed"], cwd=empty)
    (result,) = empty.glob("trainshed-store/runs/*/result.json")
    assert json.loads(result.read_text())["test"]["accuracy"] > 0.95
    assert [path.name for path in empty.iterdir()] == ["trainshed-store"]


@pytest.mark.timeout(1500)
def test_the_first_project_of_the_docs_works_from_a_wheel(tmp_path):
    programs, empty = installed(tmp_path, wheel)
    script = "".join(re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs/start.md").read_text(), re.DOTALL)[1:-1])
    variables = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "TRAINSHED_SKIP_MODEL_CHECK": "0"}
    with Command("-exc", script, program=["sh"], cwd=empty, env=variables) as command:
        assert command.process.wait() == 0, command.output
    project = empty / "my-project"
    results = {
        path.parent.name: json.loads(path.read_text()) for path in project.glob("trainshed-store/runs/*/result.json")
    }
    assert {name: result["published"] for name, result in results.items()} == dict.fromkeys(
        ("first", "second", "trial"), True
    )
    assert (
        results["first"]["weights_sha256"] != results["second"]["weights_sha256"] == results["trial"]["weights_sha256"]
    )
    assert "it took a step on synthetic data" in command.output
    rows = [json.loads(line) for part in project.glob("predictions/part-*") for line in part.open()]
    assert len({row["SampleID"] for row in rows}) == len(rows) == 360
    assert (project / ".github/workflows/dry-run.yml").is_file()
