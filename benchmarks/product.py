"""Runs trainshed as users do, and prints tables."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

WORK = Path(__file__).resolve().parents[1] / ".venv" / "bench"
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
CORES = sorted(os.sched_getaffinity(0))[:2]
_ROLES = {"trainshed_stage.py": "driver", "trainshed.worker": "worker", "pyspark.worker": "task"}


def as_json(value):
    return json.dumps(value, default=str)


def recipe_file(name, document):
    (file := WORK / f"{name}.yaml").write_text(as_json(document))
    return str(file)


def command_line(recipe, settings, workers, store, run_id="bench"):
    overrides = [f"--set={key}={as_json(value)}" for key, value in settings.items()]
    where = [f"--workers={workers}", f"--store={store}", f"--run-id={run_id}"]
    return [sys.executable, "-m", "trainshed", "run", recipe, *where, *overrides]


def run(recipe, settings, workers=2, fresh=False, watch_memory=False, first_core=0, pinned=True):
    """result.json, with the command's `wall` time and each kind of process's `peak` memory."""
    store, output = WORK / f"store-{first_core}", WORK / f"trainshed-{first_core}.log"
    shutil.rmtree(store if fresh else store / "runs", ignore_errors=True)
    pinned = ["taskset", "-c", ",".join(map(str, CORES[first_core:][:workers]))] if pinned else []
    began, peak = time.perf_counter(), {}
    with output.open("w") as log:
        command = psutil.Popen([*pinned, *command_line(recipe, settings, workers, store)], stdout=log, stderr=log)
        while watch_memory and command.poll() is None:
            _note_peaks(command, peak)
            time.sleep(0.25)
        assert command.wait() == 0, output.read_text()
    return json.loads((store / "runs/bench/result.json").read_text()) | {
        "wall": time.perf_counter() - began,
        "peak": peak,
    }


def _note_peaks(command, peak):
    for process in command.children(recursive=True):
        with suppress(psutil.Error, OSError, IndexError):
            line = " ".join(process.cmdline())
            role = "JVM" if process.name() == "java" else next((r for mark, r in _ROLES.items() if mark in line), None)
            if "fork_server" in line and process.ppid() == command.pid:
                role = "fork server"
            kilobytes = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            peak[role] = max(peak.get(role, 0), kilobytes / 1000)
            if role == "worker":
                peak.setdefault("each worker", {})[process.create_time(), process.pid] = kilobytes / 1000


def figure_from(name, commands):
    """Runs commands side by side, each with its variables, and reads the number that one of them prints."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    started = [subprocess.Popen(list(map(str, line)), env=os.environ | own, **options) for line, own in commands]
    output = "".join(process.communicate(timeout=3600)[0] for process in started)
    assert f"{name} " in output, output
    return float(output.rpartition(f"{name} ")[2].split()[0])


def figures_from(line, variables):
    """Runs a command, and reads the JSON on its last line."""
    done = subprocess.run(list(map(str, line)), env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def spread(values, form=",.0f"):
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)
