"""Converts a Caffe solver to a recipe, so that it runs through the same pipeline as any other."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from trainshed.caffe.column_recipe import typed_columns
from trainshed.caffe.formats.weight_files import START_WEIGHTS
from trainshed.caffe.graph.data_layer import data_layer
from trainshed.caffe.graph.solver import Solver, find_file, read_solver
from trainshed.caffe.graph.wiring import Wiring, wire_solver
from trainshed.caffe.sources import Redirections, data_source, table_settings
from trainshed.config.overrides import name_from, recipe_from
from trainshed.config.recipe import Recipe
from trainshed.data.files.discovery import find_files
from trainshed.data.readers.hdf5 import row_shapes
from trainshed.errors import InputError
from trainshed.store import Location

_SET_BY_SOLVER = (
    *("train.optimizer", "train.learning_rate", "train.lr_schedule", "train.weight_decay", "train.clip_norm"),
    *("train.loss", "train.metrics", "train.sampled_softmax"),
    *("train.precision", "transform.mean", "transform.scale", "transform.crop", "transform.mirror"),
)
_WITHOUT_EFFECT = {
    "solver_mode": "the target decides whether GPUs are used",
    "test_initialization": "the first test comes after test_interval iterations",
    "test_compute_loss": "tests always report the loss",
    "average_loss": "the loss shown is the mean since it was last shown",
    "snapshot_after_train": "there is always a final snapshot",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SolverRecipe:
    """A parsed solver with the user's path redirections, from which a recipe is built."""

    file: Location
    solver: Solver
    redirect: Redirections

    @classmethod
    def read(cls, file: Location, sources: Mapping[str, str]) -> "SolverRecipe":
        redirect = Redirections(sources)
        return cls(file, read_solver(file, redirect), redirect)

    @cached_property
    def wirings(self) -> tuple[Wiring, ...]:
        """The wired TRAIN and TEST nets, or nothing if only the data can tell their images' size."""
        if data_layer(self.solver.train).kind == "HDF5Data":
            return wire_solver(self.solver, row_shapes(find_files("data.train", (self.source("TRAIN") or [])[:1])[0]))
        declared = all(data_layer(net).shapes for net in (self.solver.train, self.solver.test(0)))
        return wire_solver(self.solver) if declared else ()

    def source(self, phase: str) -> str | list[str] | None:
        net = self.solver.train if phase == "TRAIN" else self.solver.test(0)
        return data_source(data_layer(net), self.file, self.redirect)

    def recipe(self, overrides: Mapping[str, Any], start_files: Mapping[str, str] | None = None) -> Recipe:
        """Builds the recipe, with `overrides` applied. `start_files` replace the solver's own `weights`."""
        for key in overrides:
            if any(f"{key}.".startswith(f"{own}.") for own in _SET_BY_SOLVER):
                raise InputError(f"--set {key}: a Caffe solver and its net decide this themselves. Edit {self.file}.")
        document = self._document(start_files)
        if data_layer(self.solver.train).reads_columns:
            document, overrides = self._with_columns(document, dict(overrides))
        if document["data"]["train"] is None and "data.train" not in overrides:
            raise data_layer(self.solver.train).layer.error("names no data. Give it with --set data.train=PATH.")
        if "data.test" in overrides and document["data"]["validation"]:
            document["data"]["validation"] = overrides["data.test"]
        self.redirect.check_all_used()
        for note in self._notes():
            log.info("note: %s", note)
        return recipe_from(document, overrides, str(self.file))

    def _with_columns(
        self, document: dict[str, Any], overrides: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Adds the typed columns. Each has its own size, so `transform.resize` only says whether to resize."""
        if not data_layer(self.solver.test(0)).reads_columns:
            raise data_layer(self.solver.test(0)).layer.error("is of another kind than in training. Use one kind.")
        train, test = self.wirings
        size = overrides.pop("transform.resize", None)
        sides = tuple(size) if isinstance(size, list | tuple) else (size, size)
        if size and sides not in [top.stored[:2] for top in train.tops if top.pixels]:
            raise train.data.layer.error(f"declares no image of the size {size}. Correct transform.resize.")
        data = document["data"] | typed_columns(train, test, bool(size))
        return document | {"data": data, "transform": {}}, overrides

    def _document(self, start_files: Mapping[str, str] | None) -> dict[str, Any]:
        settings = self.solver.settings
        train, test = data_layer(self.solver.train), data_layer(self.solver.test(0))
        arguments = self.solver.builder_args(self.redirect)
        if start_files is None:
            start_files = numbered_weights(
                [find_file(written, self.file, self.redirect) for written in self.solver.weights]
            )
        batches = settings.test_iter[0] if settings.test_iter and settings.test_interval else 0
        return {
            "name": name_from(Path(self.file.name)),
            "seed": max(settings.random_seed, 0) % 2**32,
            "data": {
                # A solver says itself what it is tested on.
                "holdout": 0,
                "train": self.source("TRAIN"),
                "validation": self.source("TEST") if batches else None,
                "test": self.source("TEST"),
                "order": "shuffled" if train.shuffle else "source",
                "classes": self._classes(),
                "table": table_settings(train),
            },
            "transform": {"color": "auto_bgr" if train.color == "auto" else train.color, "resize": train.resize},
            "model": {"builder": "caffe", "files": arguments.pop("means") | dict(start_files), "args": arguments},
            "train": {
                "steps": settings.max_iter,
                "worker_batch_size": train.batch_size,
                "scoring_batch_size": test.batch_size,
                "accumulate": settings.iter_size,
                "log_every": settings.display or 100,
                "validate_every": settings.test_interval or 1000,
                "validation_batches": batches or None,
            },
            "snapshots": {"every_steps": settings.snapshot or None},
        }

    def _classes(self) -> int | str:
        """Returns the value for `data.classes`.

        With a number, prepare names the record that has a wrong label. With `any`, the net checks labels later.
        """
        counts = {wiring.classes for wiring in self.wirings} - {None}
        ignoring = any(wiring.ignores_a_label for wiring in self.wirings)
        return "any" if ignoring or not counts else min(filter(None, counts))

    def _notes(self) -> list[str]:
        settings = self.solver.settings
        notes = [f"{name} has no effect: {why}." for name, why in _WITHOUT_EFFECT.items() if settings.HasField(name)]
        if len(self.solver.tests) > 1:
            notes.append(f"Only the first of the {len(self.solver.tests)} test nets is run.")
        return [*self.solver.notes, *notes]


def numbered_weights(files: list[Location]) -> dict[str, str]:
    return {f"{START_WEIGHTS} {number:02d}": file.uri for number, file in enumerate(files)}
