"""Runs a builder that `Training` was given as a function."""

import pickle
from pathlib import Path
from typing import Any

from trainshed.config.code_refs import PICKLED_FILE
from trainshed.spec import DataSpec


def build(spec: DataSpec, **arguments: Any) -> Any:
    return pickle.loads(Path(spec.files[PICKLED_FILE]).read_bytes())(spec, **arguments)
