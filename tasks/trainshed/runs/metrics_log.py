"""Reads a run's `metrics.jsonl`."""

import json
from contextlib import suppress
from typing import Any

from trainshed.store import Location

METRICS = "metrics.jsonl"
NOT_SCORES = ("step", "split", "time", "samples", "learning_rate", "samples_per_second", "within")


def read_metrics(run_folder: Location, split: str | None = None) -> list[dict[str, Any]]:
    lines = []
    with suppress(FileNotFoundError):
        for text in (run_folder / METRICS).read().decode(errors="replace").splitlines():
            with suppress(ValueError, KeyError, TypeError):
                line = json.loads(text)
                if line["step"] > 0 and split in (None, line["split"]):
                    lines.append(line)
    return lines


def scores_in(line: dict[str, Any]) -> dict[str, float]:
    return {name: value for name, value in line.items() if name not in NOT_SCORES}
