"""Turns a CaffeOnSpark command line into a recipe, and copies the run's results to where its flags say."""

import logging
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from trainshed.caffe.formats import weight_files
from trainshed.caffe.graph.data_layer import data_layer
from trainshed.caffe.graph.weight_matching import match_history, match_weights
from trainshed.caffe.solver_recipe import SolverRecipe, numbered_weights
from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.runs.receipts import Receipts
from trainshed.runs.result import FEATURES_MANIFEST, PART_NAMES, RESULT, FeaturesManifest, Result
from trainshed.runs.scores import COUNT
from trainshed.store import Location
from trainshed.store.records import Damaged, read_record

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaffeJob:
    """The parsed flags of one CaffeOnSpark command line."""

    solver: SolverRecipe
    train: bool
    test: bool
    features: tuple[str, ...]
    label: str | None
    output_format: str
    model: Location | None
    output: Location
    weights: tuple[Location, ...]
    snapshot: Location | None
    resize: bool
    receipts: Receipts

    def recipe(self, overrides: Mapping[str, Any]) -> Recipe:
        """Builds the job's recipe, and raises every error that can be found before any work starts."""
        if not (self.train or self.test or self.features):
            raise InputError("There is nothing to do. Give -train, -test or -features.")
        self._check_places()
        settings: dict[str, Any] = {}
        if self.features:
            for wiring in self.solver.wirings[1:]:
                wiring.find(name for name in self.features if name != self.label)
            settings["features"] = {"layers": self.features, "label": self.label, "format": self.output_format}
        if self.resize:
            settings["transform.resize"] = self._declared_size()
        if not self.train:
            # Scoring is a run of no steps, which must not need the training data.
            source = overrides.get("data.test") or self.solver.source("TEST")
            if source is None:
                raise InputError("The TEST net names no data. Give it with --set data.test=PATH.")
            settings |= {"train.steps": 0, "data.train": source, "data.validation": None, "snapshots.every_steps": None}
        return self.solver.recipe(settings | dict(overrides), self._start_files())

    def _check_places(self) -> None:
        if self.train and self.model and not self.model.is_file() and self.model.children():
            raise InputError(f"-model {self.model} is a folder. Name the model's file.")
        if self.train and self.model and self.receipts.is_foreign(self.model):
            raise _occupied_error("-model", self.model)
        if self.features:
            self._earlier_features()
        elif self.test and (self.output.children() or self.receipts.is_foreign(self.output)):
            raise _occupied_error("-output", self.output)

    def _earlier_features(self) -> list[str]:
        """Lists the files that an earlier run left in -output. Raises if new ones could replace any other files."""
        try:
            earlier = read_record(self.output / FEATURES_MANIFEST, FeaturesManifest)
        except Damaged:
            raise _occupied_error("-output", self.output) from None
        names = [file.name for file in earlier.files if "/" not in file.name] if earlier else []
        at_risk = [part.name for part in self.output.matching(PART_NAMES)] if earlier else self.output.children()
        if self.output.is_file() or set(at_risk) - set(names):
            raise _occupied_error("-output", self.output)
        return names

    def _declared_size(self) -> tuple[int, ...]:
        data = data_layer(self.solver.solver.train if self.train else self.solver.solver.test(0))
        if images := [top for top in data.described if top.pixels]:
            return images[0].stored[:2]
        if data.reads_columns or not data.shapes or len(data.shapes[0]) != 3:
            raise data.layer.error("declares no height and width for -resize. Use a MemoryData layer, or leave it out.")
        return data.shapes[0][1:]

    def _start_files(self) -> dict[str, str] | None:
        weights = list(self.weights) if self.train or not self.model else [self.model]
        state = {}
        if self.snapshot:
            saved = weight_files.read_state(self.snapshot)
            for wiring in self.solver.wirings[:1]:
                match_history(saved, str(self.snapshot), wiring, self.solver.solver.type)
            weights = weights or [weight_files.model_beside(self.snapshot, saved)]
            state = {weight_files.START_STATE: self.snapshot.uri} if self.train else {}
        if not weights and not self.train:
            raise InputError("-test and -features need a trained model. Give -model, or add -train.")
        for file in weights:
            saved_weights = weight_files.read_weights(file)
            if wirings := self.solver.wirings:
                for note in match_weights(saved_weights, str(file), *wirings[::-1])[1]:
                    log.info("note: %s", note)
        return numbered_weights(weights) | state if weights else None

    def deliver(self, run_folder: Location) -> list[str]:
        """Copies a finished run's files to where the flags say, and returns lines that tell the user what it wrote."""
        written = []
        if self.train and self.model:
            self._deliver_snapshots(run_folder / "exports", self.model.parent)
            model = run_folder / "model" / weight_files.PUBLISHED_WEIGHTS
            if not self._write(self.model, partial(_write_model, model)):
                raise _occupied_error("-model", self.model)
            written.append(f"Caffe model: {self.model}")
        if self.features:
            self._deliver_features(run_folder / "features")
            written.append(f"Features: {self.output}")
        elif self.test:
            result = read_record(run_folder / RESULT, Result)
            if not (scores := result and result.test):
                raise InputError(
                    "-test has no score to write, since training has seen all the TEST net's records. The model is "
                    "saved. Give that net a source of its own or, to score those records anyway, run -test by itself."
                )
            lines = "".join(f"{name}: {value}\n" for name, value in scores.items() if name != COUNT)
            if not self._write(self.output, lambda file: file.write(lines.encode())):
                raise _occupied_error("-output", self.output)
            written.append(f"Test scores: {self.output}")
        return written

    def _write(self, destination: Location, write: Callable[[Location], None]) -> bool:
        with tempfile.TemporaryDirectory(prefix="trainshed-caffe-") as scratch:
            staged = Path(scratch) / destination.name
            write(Location(str(staged)))
            return self.receipts.deliver(staged, destination)

    def _deliver_snapshots(self, exports: Location, folder: Location) -> None:
        skipped = set()
        # Models sort before their states. Without its model, a state would name the foreign file as its weights.
        for name in exports.children():
            write = partial(_write_snapshot_file, exports / name, folder / name)
            if name.replace(".solverstate", ".caffemodel") in skipped or not self._write(folder / name, write):
                skipped.add(name)
                log.warning("%s stays in %s: the snapshot of that name in %s is not ours.", name, exports, folder)

    def _deliver_features(self, features: Location) -> None:
        manifest = read_record(features / FEATURES_MANIFEST, FeaturesManifest)
        assert manifest is not None
        for name in ("_SUCCESS", *self._earlier_features()):
            (self.output / name).delete()
        # The manifest goes first here: it marks the folder as ours to replace, and `_SUCCESS` marks it as whole.
        for name in (FEATURES_MANIFEST, *(file.name for file in manifest.files)):
            (features / name).copy_to(self.output / name)
        (self.output / "_SUCCESS").write(b"")


def _occupied_error(flag: str, place: Location) -> InputError:
    return InputError(
        f"{flag} {place} exists and holds something other than what this store's runs wrote there. "
        "Name another place, or remove it."
    )


def _write_model(source: Location, file: Location) -> None:
    if file.name.endswith(".h5"):
        weight_files.write_weights(file, weight_files.read_weights(source), as_hdf5=True)
    else:
        source.copy_to(file)


def _write_snapshot_file(source: Location, destination: Location, file: Location) -> None:
    if ".solverstate" not in source.name:
        source.copy_to(file)
        return
    # A state records where its model lies, and Caffe goes by that.
    model = destination.parent / destination.name.replace(".solverstate", ".caffemodel")
    state = replace(weight_files.read_state(source), learned_net=model.uri if model.local_path else model.name)
    weight_files.write_state(file, state, as_hdf5=source.name.endswith(".h5"))
