"""Kills a run's processes at random moments, and sees the run to its end."""

import os
import signal
import time

from tests.support.commands import wait_for

VICTIMS = ("chief", "chief in mid-upload", "other worker", "driver", "driver in mid-upload", "JVM", "command")
STEPS_A_KILL = 25


def _pid_of(victim, command, workers):
    if victim.startswith(("chief", "other")):
        return workers[0 if victim.startswith("chief") else 1]["pid"]
    if victim == "command":
        return command.process.pid
    processes = command.processes()
    (jvm,) = (process for process in processes if process.ppid() == command.process.pid and process.name() == "java")
    (driver,) = (p for p in processes if p.ppid() == jvm.pid and "trainshed_stage.py" in str(p.cmdline()))
    return jvm.pid if victim == "JVM" else driver.pid


def _await_end(command, workers):
    pids = {worker["pid"] for worker in workers}
    wait_for(lambda: not pids & {process.pid for process in command.processes()}, "the workers to end", 60)


def run_with_kills(project, run_id, victims, random, settings=None):
    """The recipe needs STEPS_A_KILL steps for each victim."""
    project.ask("pace", 0.1)
    spawn = not all(victim.startswith(("chief", "other")) for victim in victims)
    command = project.start(run_id, settings, spawn=spawn)
    try:
        workers = []
        for victim in victims:
            earlier = workers
            command.wait_for(lambda earlier=earlier: project.workers(run_id) not in ([], earlier), "new workers")
            workers = project.await_progress(command, run_id)
            pid = _pid_of(victim, command, workers)
            if victim.endswith("mid-upload"):
                project.ask("slow-upload", 3600)
                command.wait_for((project.faults / "uploading").exists, "an upload")
            else:
                time.sleep(random.uniform(0, 0.5))
            os.kill(pid, signal.SIGKILL)
            for request in ("slow-upload", "uploading"):
                (project.faults / request).unlink(missing_ok=True)
            _await_end(command, workers)
            if victim == "command":
                command.finish(-signal.SIGKILL)
                command = project.start(run_id, settings, spawn=spawn)
        project.calm()
        return command.finish()
    finally:
        command.__exit__()
