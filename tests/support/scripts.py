"""Projects whose training is a script. Most of the scripts need no TensorFlow, so that they start at once."""

import tarfile
import textwrap
from pathlib import Path

import yaml

from tests.support.commands import Project
from trainshed.runs.snapshots import Snapshots
from trainshed.store import Location

EXAMPLE = Path(__file__).parents[2] / "examples" / "script"
_PRELUDE = """\
import json, os, signal, subprocess, sys, time
from pathlib import Path

rank = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
checkpoints, model = Path(os.environ["TRAINSHED_CHECKPOINT_DIR"]), Path(os.environ["TRAINSHED_MODEL_DIR"])
notes = Path(os.environ["TEST_NOTES"])

def finish(**scores):
    (model / "weights.bin").write_text(f"rank {rank}")
    (model / "metrics.json").write_text(json.dumps(scores))
    sys.exit()

def wait_for(path):
    while not path.exists():
        time.sleep(0.02)

"""


class ScriptProject(Project):
    """The script and the test leave each other files in `notes`."""

    def __init__(self, folder, code, store=None, train=None, **recipe):
        self.store = store or Location(str(folder / "store"))
        self.recipe, self.script, self.notes = folder / "recipe.yaml", folder / "my-train.py", folder / "notes"
        self.notes.mkdir()
        self.script.write_text(_PRELUDE + textwrap.dedent(code))
        self.recipe.write_text(yaml.safe_dump({"train": {"script": self.script.name, **(train or {})}, **recipe}))

    def start(self, *arguments, **options):
        return super().start(*arguments, env={"TEST_NOTES": str(self.notes)}, **options)

    def line_of(self, text):
        return next(n for n, line in enumerate(self.script.read_text().splitlines(), start=1) if text in line)

    def log(self, run_id, rank):
        return (self.folder(run_id) / "logs" / f"worker-{rank}.log").read().decode()

    def copies(self, run_id):
        """The files of each stored copy of the checkpoint folder, oldest first."""
        snapshots, copies = Snapshots(self.folder(run_id)), []
        for number in snapshots.committed_steps():
            stored = snapshots.folder(number) / snapshots.read(number).state.name
            with stored.open() as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
                copies.append({each.name: archive.extractfile(each).read() for each in archive if each.isfile()})
        return copies
