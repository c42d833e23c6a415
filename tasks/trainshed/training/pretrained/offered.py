"""The encoders that a run offers to its model's builder."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import keras

from trainshed.config.pretrained import pretrained_columns
from trainshed.data.pretrained.description import Described, ImageModel, TextModel, describe
from trainshed.data.pretrained.stored import verified_folder
from trainshed.data.shards.schema import Field, Schema
from trainshed.errors import InputError
from trainshed.runs.run import Run
from trainshed.spec import Column, View
from trainshed.store import Location
from trainshed.system.extras import require_extra
from trainshed.training.pretrained.pooled import image_encoder, text_encoder


class PretrainedNetworks:
    """Each is loaded when the builder first asks for it."""

    def __init__(self, run: Run, schema: Schema, scratch: Path) -> None:
        self._run, self._scratch, self._options = run, scratch, pretrained_columns(run.recipe.data)
        self._backbones: dict[str, tuple[keras.Model, Described]] = {}
        self._built: dict[tuple[str, View], keras.Model] = {}
        named = {each.input_name(): each for each in schema.inputs} | {each.name: each for each in schema.labels}
        self.by_input: dict[str, Callable[[Column, View], keras.Model]] = {
            name: partial(self._encoder, each) for name, each in named.items() if each.name in self._options
        }

    def refuse_unused(self) -> None:
        for name in sorted(self._options.keys() - self._backbones.keys()):
            raise InputError(
                f"data.inputs.{name} has an encoder, and the model does not use it. Call spec.encoder('{name}') in the "
                "builder, or remove model.builder or the encoder."
            )

    def _backbone(self, name: str) -> tuple[keras.Model, Described]:
        if name not in self._backbones:
            require_extra("pretrained", "A pretrained encoder")
            # Imported late: keras-hub is optional, and takes seconds.
            from trainshed.training.pretrained.backbone import load_backbone

            options, place = self._options[name], self._run.attempt.encoders.get(name)
            # Only the model check has no copy in its store.
            folder = verified_folder(self._run.store / place, self._scratch) if place else Path(options.source)
            model = describe(Location(str(folder)), f"The encoder {options.source}")
            self._backbones[name] = load_backbone(folder, model, options), model
        return self._backbones[name]

    def _encoder(self, field: Field, column: Column, view: View) -> keras.Model:
        if (field.name, view) not in self._built:
            (backbone, model), options = self._backbone(field.name), self._options[field.name]
            name, rate = self._layer_name(field, view), options.own_rate
            if isinstance(model, TextModel):
                encoder = text_encoder(backbone, model, column, field.fitted["pad"], view == "pooled", name)
            elif isinstance(model, ImageModel):
                encoder = image_encoder(backbone, model, column, view, name)
            else:
                # It is the whole model, so the recipe's rate is its own.
                encoder, rate = backbone, options.learning_rate
            if rate is not None:
                encoder.own_learning_rate = rate
            self._built[field.name, view] = encoder
        return self._built[field.name, view]

    def _layer_name(self, field: Field, view: View) -> str:
        name = f"{'encoder' if view == 'pooled' else view}_of_" + re.sub(r"\W", "_", field.name, flags=re.ASCII)
        return name + f"_{field.key}" * any(name == each.name for each in self._built.values())
