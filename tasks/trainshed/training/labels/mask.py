"""The head of the label `mask`."""

import base64
import io
import json

import numpy as np
import pyarrow as pa
import tensorflow as tf
from PIL import Image

from trainshed.data.labels.mask import UNSCORED, at_size, mask_file
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import SAMPLE_ID, SOURCE, Field
from trainshed.errors import InputError
from trainshed.runs.analysis import Example
from trainshed.runs.result import PREDICTION
from trainshed.training.interfaces import Accumulator, Array, Batch, Tensor
from trainshed.training.labels.head import (
    Decision,
    Values,
)
from trainshed.training.labels.places import CONFIDENCE, PlacesHead
from trainshed.training.metrics.places import MeanIou

_SHOWN_SIDE = 192


def _data_uri(pixels: Array) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    image.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


class MaskHead(PlacesHead):
    """The model scores each pixel of the image as it gets it."""

    limits = ("The signature raw gives a mask at the model's size, as indices into classes.txt. Resize it yourself.",)

    def _by_place(self, output: Tensor, batch: Batch) -> Tensor:
        if tuple(output.shape[1:-1]) != (size := self.label.column.shape):
            raise InputError(
                f"The model's output has the shape {output.shape}. Give spec.num_classes scores for each of the "
                f"{size[0]}x{size[1]} pixels."
            )
        return output

    def accumulators(self) -> list[Accumulator]:
        return [*super().accumulators(), MeanIou(self._size)]

    def in_terms_of(self, own: Field, output: Tensor, probabilities: bool) -> tuple[Tensor, bool]:
        return super().in_terms_of(own, tf.image.resize(output, self.label.column.shape, "nearest"), probabilities)

    def decoded(self, output: Tensor, probabilities: bool, decision: Decision, batch: Batch) -> Values:
        logits = self._logits(output, probabilities, batch)
        confidence = tf.reduce_mean(tf.reduce_max(tf.nn.softmax(logits), -1), axis=(1, 2))
        return {PREDICTION: tf.cast(self._chosen(logits, batch), tf.uint8), CONFIDENCE: confidence}

    def finished(self, columns: Columns, batch: Columns) -> Columns:
        masks = map(at_size, columns[PREDICTION], map(json.loads, batch[SOURCE]))
        return columns | {PREDICTION: pa.array([mask_file(each, self.label) for each in masks], pa.binary())}

    @property
    def finished_types(self) -> dict[str, tuple[str, bool]]:
        return {PREDICTION: ("binary", False)}

    def examples(self, batch: Columns, columns: Columns) -> list[Example]:
        assert self.schema.partner is not None
        colors = np.random.default_rng(0).integers(40, 256, (UNSCORED + 1, 3), np.uint8)
        colors[0], colors[UNSCORED] = 0, 128
        given = batch[self.schema.partner.key].clip(0, 255).astype(np.uint8)
        images = given[..., 0] if given.shape[-1] != 3 else given
        rows = zip(batch[SAMPLE_ID], images, batch[self.label.key], columns[PREDICTION], strict=True)
        return [
            Example(
                id=name,
                given=_data_uri(image),
                truth=_data_uri(colors[truth]),
                prediction=_data_uri(colors[found]),
                are_images=True,
            )
            for name, image, truth, found in rows
        ]
