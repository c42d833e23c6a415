"""The scripts themselves, in a scratch root. What pip is asked is noted down here; rehearsals run the real pip."""

import json
import re
import subprocess
import sys
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from trainshed.bundled import bundled_path
from trainshed.config.target import load_target
from trainshed.emr.node_files import NodeFiles
from trainshed.project.recipe_file import load_recipe
from trainshed.rehearsal.node_root import ScratchRoot
from trainshed.store import Location
from trainshed.system.wheel import package_wheel

SCRIPTS = bundled_path("bootstrap")
BAKE = bundled_path("emr_configs") / "account" / "bake-image.sh"
PIP = """#!/bin/sh
[ "$1" = -c ] && exit
echo "$*" >> "$TRAINSHED_NODE_ROOT/pip-calls"
[ "$(wc -l < "$TRAINSHED_NODE_ROOT/pip-calls")" -gt "${PIP_FAILURES:-0}" ] || { echo "no such package"; exit 1; }
"""


class Node:
    def __init__(self, folder):
        self.root, self.store = ScratchRoot(folder / "root"), Location(str(folder / "store"))
        self.home = self.root.path / "mnt" / "trainshed"
        (self.root.path / "pip").write_text(PIP)
        self.root.install(
            "python3.11",
            'echo >> "$TRAINSHED_NODE_ROOT/venvs"; install -D "$TRAINSHED_NODE_ROOT/pip" "$4/bin/python"; '
            'mkdir -p "$4/lib/python3.11/site-packages"',
        )
        self.root.install("sleep", "")
        files = NodeFiles.gather(load_recipe("digits", {"requirements": ["six==1.16.0"]}), load_target("gpu").emr)
        files.upload(self.store)
        self.files = files.folder(self.store)
        # The store is a folder here, and the fake AWS is slow to start.
        self.reports = self.root.path / "reports"
        self.root.install(
            "aws",
            'shift 3; [ "$1" = --recursive ] && shift && mkdir -p "$2" && exec cp -r "$1." "$2"; install -D "$1" "$2"',
        )

    def run(self, script, *arguments, **variables):
        return self.root.run(["bash", str(SCRIPTS / script), *map(str, arguments)], lambda: False, variables)

    def set_up(self, *options, primary=False, **variables):
        info = self.root.path / "mnt" / "var" / "lib" / "info"
        (info / "instance.json").write_text(json.dumps({"isMaster": primary}))
        (info / "job-flow.json").write_text(json.dumps({"jobFlowId": "j-ABC123"}))
        return self.run("node.sh", "--files", self.files, "--reports", self.reports, *options, **variables)

    def lines(self, name):
        file = self.root.path / name
        return file.read_text().splitlines() if file.exists() else []


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def pins(path):
    lines = [line for line in path.read_text().splitlines() if "==" in line and not line.startswith("#")]
    here = [pin for pin in map(Requirement, lines) if not pin.marker or pin.marker.evaluate()]
    return {canonicalize_name(pin.name): str(pin.specifier)[2:] for pin in here}


def test_the_scripts_pass_shellcheck():
    scripts = [*SCRIPTS.glob("*.sh"), BAKE]
    linted = subprocess.run([Path(sys.executable).with_name("shellcheck"), *scripts], capture_output=True)
    assert linted.returncode == 0, linted.stdout.decode()


def test_a_node_installs_the_versions_that_are_tested():
    needed, pending = set(), [("trainshed", extra) for extra in ("train", "pretrained", "onnx")]
    while pending:
        name, extra = pending.pop()
        for wanted in map(Requirement, distribution(name).requires or []):
            if not wanted.marker or wanted.marker.evaluate({"extra": extra}):
                new = {(canonicalize_name(wanted.name), extra) for extra in ("", *wanted.extras)} - needed
                needed |= new
                pending += new
    tested = pins(Path(__file__).parents[2] / "requirements.txt")
    assert pins(SCRIPTS / "constraints.txt") == {name: tested[name] for name, _ in needed}


def test_the_cuda_wheels_are_those_that_tensorflow_asks_for():
    asked = [Requirement(line) for line in distribution("tensorflow").requires if "and-cuda" in line]
    pinned = pins(SCRIPTS / "cuda-requirements.txt")
    assert set(pinned) == {wanted.name for wanted in asked}
    assert all(pinned[wanted.name] in wanted.specifier for wanted in asked)


def test_the_package_is_uploaded_as_a_wheel_named_by_its_content(tmp_path):
    name, data = package_wheel()
    assert re.fullmatch(r"trainshed-[\d.]+\+h[0-9a-f]{20}-py3-none-any\.whl", name)
    (tmp_path / name).write_bytes(data)
    assert {"trainshed/runs/run.py", "trainshed/stages/runner/spark_driver.py"} <= set(
        zipfile.ZipFile(tmp_path / name).namelist()
    )
    # A copy of the package, as an installed wheel has it, packs the same files again until one of them changes.
    zipfile.ZipFile(tmp_path / name).extractall(tmp_path / "site")
    code = "from trainshed.system.wheel import package_wheel; print(package_wheel()[0])"

    def repacked():
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "site", text=True)

    first = repacked()
    assert repacked() == first
    (tmp_path / "site" / "trainshed" / "new.py").write_text("")
    assert repacked() != first


def test_a_worker_node_gets_its_environment_once(node):
    assert [node.set_up("--cuda").status, node.set_up().status] == [0, 0]
    with_cuda, without = node.lines("pip-calls")
    assert re.search(r"trainshed-.*\.whl\[train\] -r \S+/recipe-requirements.txt -c \S+/constraints.txt", without)
    assert "cuda-requirements.txt" in with_cuda
    assert "cuda" not in without
    assert "six==1.16.0" in (node.home / "files" / "recipe-requirements.txt").read_text()
    assert len(node.lines("venvs")) == 1


def test_the_primary_node_gets_only_the_drivers_script(node):
    assert node.set_up("--cuda", primary=True).status == 0
    assert (node.home / "trainshed_stage.py").is_file()
    assert not (node.home / "env").exists()


def test_a_wheelhouse_replaces_the_package_index(node):
    (node.store / "wheels" / "six.whl").write(b"")
    assert node.set_up("--wheelhouse", node.store / "wheels").status == 0
    assert node.lines("pip-calls")[0].endswith(f"--no-index --find-links {node.home}/wheelhouse")
    assert (node.home / "wheelhouse" / "six.whl").is_file()


@pytest.mark.parametrize("flaw", [None, "other versions", "no CUDA"])
def test_a_node_takes_the_images_packages_only_if_all_of_them_fit(node, flaw):
    baked = node.root.path / "opt" / "trainshed"
    assert node.run("node.sh", "--files", node.files, "--bake", *["--cuda"] * (flaw != "no CUDA")).status == 0
    if flaw == "other versions":
        (baked / "files" / "constraints.txt").write_text("tensorflow==2.0.0")
    finished = node.set_up("--cuda")
    linked = [file.read_text() for file in node.home.glob("env/lib/*/site-packages/*.pth")]
    assert (finished.status, linked) == (0, [] if flaw else [f"{baked}/env/lib/python3.11/site-packages\n"])
    assert ("Bake it again" in finished.stderr) == bool(flaw)


@pytest.mark.parametrize(("log", "printed"), [("The node is ready.", "ami-1\n"), ("no such package", "")])
def test_an_image_is_made_only_of_a_good_install_and_its_instance_always_ends(node, log, printed):
    answers = f'run-instances) echo i-1 ;; create-image) echo ami-1 ;; cp) echo "{log}" ;;'
    node.root.install("aws", f'echo "$2" >> "$TRAINSHED_NODE_ROOT/asked"; case $2 in {answers} esac')
    finished = node.run(BAKE, "s3://bucket/trainshed/nodes/abc", "subnet-1", "--cuda")
    assert (finished.stdout, finished.status) == (printed, 0 if printed else 1)
    assert node.lines("asked")[-1] == "terminate-instances"


def test_a_download_is_tried_again(node):
    assert node.set_up(PIP_FAILURES="2").status == 0
    assert not node.reports.exists()


def test_a_failure_leaves_its_log_in_the_store(node):
    assert node.set_up(PIP_FAILURES="3").status == 1
    [report] = (node.reports / "j-ABC123").iterdir()
    assert "no such package" in report.read_text()
    assert "The node is ready" not in report.read_text()


def test_changed_files_are_not_installed(node):
    (node.files / "constraints.txt").write(b"something==1\n")
    finished = node.set_up()
    assert finished.status == 1
    assert "constraints.txt: FAILED" in finished.stderr
    assert node.lines("pip-calls") == []


def test_the_lifetime_is_set_once(node):
    assert node.run("lifetime.sh", 90).recorded[0].startswith("sudo shutdown -h +90 ")
    Location(f"{node.root.path}/run/systemd/shutdown/scheduled").write(b"")
    assert node.run("lifetime.sh", 90).recorded == ()


def test_the_gpu_cgroup_is_mounted_once(node):
    assert any(line.startswith("sudo mount -t cgroup -o devices") for line in node.run("gpu-cgroups.sh").recorded)
    node.root.install("mountpoint", "exit 0")
    assert not any("mount -t" in line for line in node.run("gpu-cgroups.sh").recorded)


def test_gpu_discovery(node):
    node.root.install("nvidia-smi", r"printf '0\n1\n'")
    assert json.loads(node.run("find-gpus.sh").stdout) == {"name": "gpu", "addresses": ["0", "1"]}
    node.root.install("nvidia-smi", "echo 'No devices were found'; exit 6")
    finished = node.run("find-gpus.sh")
    assert (finished.status, finished.stdout) == (1, "")
    assert "No devices were found" in finished.stderr
