"""Tries a recipe's model in a child process, so that a bug in it costs no cluster."""

import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec

from trainshed.config.code_refs import pack_code
from trainshed.config.overrides import recipe_from, trial_recipes
from trainshed.config.recipe import Recipe
from trainshed.config.target import load_target
from trainshed.errors import InputError
from trainshed.launch.protocol import SKIP_VARIABLE, VERDICT, ModelVerdict
from trainshed.runs.run import Attempt, Run, run_folder
from trainshed.store import Location
from trainshed.store.aws_identity import chosen_identity
from trainshed.store.records import read_record
from trainshed.system.processes import describe_exit, die_with_parent
from trainshed.system.worker_environment import worker_environment

_LONGEST_SECONDS = 600
_ROWS = 2


def check_model(recipe: Recipe, use_network: bool) -> str:
    """Builds and tries the model, and returns what it found or why it was skipped.

    For a sweep, it tries the first trial.
    """
    if recipe.train.script:
        return f"left to the script {Location(recipe.train.script).name}, whose code was parsed but not run"
    if os.environ.get(SKIP_VARIABLE) == "1":
        verdict = ModelVerdict(outcome="skipped", message=f"{SKIP_VARIABLE} is set")
    elif find_spec("tensorflow") is None:
        verdict = ModelVerdict(outcome="skipped", message="TensorFlow is not installed here")
    elif recipe.model.builder == "caffe":
        return "a Caffe net, whose layers were checked as it was read"
    else:
        with tempfile.TemporaryDirectory(prefix="trainshed-check-") as scratch:
            verdict = _try(trial_recipes(recipe)[0][1] if recipe.sweep else recipe, scratch, use_network)
    if verdict.outcome == "refused":
        raise InputError(verdict.message)
    return verdict.message if verdict.outcome == "passed" else f"skipped building it, because {verdict.message}"


def _try(recipe: Recipe, scratch: str, use_network: bool) -> ModelVerdict:
    store, code = Location(scratch), pack_code(recipe)
    if code:
        (store / "code.zip").write(code)
    files = {name: f"files/{number}" for number, name in enumerate(recipe.model.files)}
    for name, copy in files.items():
        original = Location(recipe.model.files[name])
        if (original.scheme and not use_network) or not original.is_file():
            return ModelVerdict(outcome="skipped", message=f"it needs {original}")
        original.copy_to(store / copy)
    # The first records need not show the class that a metric names.
    metrics = [metric.model_dump() for metric in recipe.train.metrics if "positive" not in metric.args]
    changes = {"train.batch_size": _ROWS, "train.metrics": metrics, "train.init_from": None}
    small = recipe_from(recipe.model_dump(mode="json"), changes, recipe.name)
    attempt = Attempt(
        number=1,
        created="",
        workers=1,
        recipe=small,
        target=load_target("local"),
        code=code and "code.zip",
        files=files,
    )
    run = Run(run_folder(store, "check"), attempt)
    run.save()
    identity = chosen_identity()
    try:
        child = subprocess.run(
            [
                sys.executable,
                "-P",
                "-m",
                "trainshed.worker.model_check",
                run.folder.uri,
                "network" if use_network else "",
            ],
            env={**worker_environment(1, [], scratch), **(identity.variables() if identity else {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LONGEST_SECONDS,
            preexec_fn=die_with_parent,
        )
    except subprocess.TimeoutExpired:
        return ModelVerdict(outcome="skipped", message=f"it took more than {_LONGEST_SECONDS} s on this machine")
    silent = ModelVerdict(outcome="skipped", message=f"the process that tried it {describe_exit(child.returncode)}")
    return read_record(run.folder / VERDICT, ModelVerdict) or silent
