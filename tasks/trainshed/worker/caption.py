"""Prints each photograph's name and caption: `python -m trainshed.worker.caption RUN VOCABULARY PHOTOGRAPH...`."""

import sys
import tempfile
from pathlib import Path

from trainshed.caffe.captions import read_vocabulary
from trainshed.data.shards.prepared import trained_schema
from trainshed.errors import InputError
from trainshed.inference.captioner import Captioner
from trainshed.runs.run import Run
from trainshed.store import Location

_AT_ONCE = 32


def main(run_uri: str, vocabulary: str, *photographs: str) -> None:
    run, words = Run.open(run_uri), read_vocabulary(Location.parse(vocabulary))
    with tempfile.TemporaryDirectory() as scratch:
        captioner = Captioner(run.model_folder.local_folder(Path(scratch)), trained_schema(run), words)
    for first in range(0, len(photographs), _AT_ONCE):
        names = photographs[first : first + _AT_ONCE]
        for name, caption in zip(names, captioner(list(map(Location.parse, names))), strict=True):
            print(f"{name}\t{caption}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except InputError as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        sys.exit(error.exit_status)
