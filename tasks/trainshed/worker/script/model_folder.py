"""Takes over what rank 0 of a script has left in its model folder: the model's files and its scores."""

import json
import logging
import math
from pathlib import Path

from trainshed.config.settings import flatten
from trainshed.errors import TrainshedError
from trainshed.launch.protocol import WorkerResult
from trainshed.runs.run import Run
from trainshed.runs.stage_results import ExportedModel, Scores
from trainshed.store import Location
from trainshed.store.lease import Lease
from trainshed.store.records import MANIFEST, StoredFile, digest_of
from trainshed.worker.script.folder_state import listing_of

_SCORES = "metrics.json"
_OWN_MANIFEST = "script-manifest.json"

log = logging.getLogger(__name__)


def has_model(folder: Path) -> bool:
    return any(state.size for name, state in listing_of(folder).items() if name != _SCORES)


def stage_model(folder: Path, run: Run, lease: Lease) -> WorkerResult:
    """Uploads the model to the attempt's folder, for collect to publish."""
    if (folder / MANIFEST).is_file():
        log.warning("The script's %s is published as %s, since the model has one of its own.", MANIFEST, _OWN_MANIFEST)
        (folder / MANIFEST).rename(folder / _OWN_MANIFEST)
    local = Location(str(folder))
    sizes = {local.relative(file): file.size for file in local.walk()}
    if not has_model(folder):
        raise TrainshedError("the script exited with status 0, but wrote no model. Save one into TRAINSHED_MODEL_DIR.")
    scores = _scores(folder / _SCORES) if _SCORES in sizes else None
    files = [StoredFile(name=name, size=size, sha256=(local / name).sha256()) for name, size in sizes.items()]
    lease.check()
    (staged := run.attempt_folder / "model").delete()
    for file in files:
        (staged / file.name).upload(folder / file.name)
    digest = digest_of({file.name: file.sha256 for file in files if file.name != _SCORES})
    return WorkerResult(test=scores, model=ExportedModel(weights_sha256=digest, model_files=files))


def _scores(file: Path) -> Scores | None:
    remedy = 'Write an object of numbers, such as {"loss": 0.3}.'
    try:
        document = json.loads(file.read_bytes())
    except ValueError as error:
        raise TrainshedError(f"the script's {_SCORES} is not JSON ({error}). {remedy}") from None
    if not isinstance(document, dict):
        raise TrainshedError(f"the script's {_SCORES} holds no names. {remedy}")
    scores = {}
    for name, value in flatten(document):
        if isinstance(value, bool) or not isinstance(value, int | float):
            log.warning("'%s' in %s is no number, so it is not among the test scores.", name, _SCORES)
        elif not math.isfinite(value):
            # No comparison with NaN is true, so it would pass any gate.
            raise TrainshedError(f"the script's {_SCORES} gives '{name}' as {value}. Its training may have diverged.")
        else:
            scores[name] = value
    return scores or None
