"""Writes captions with a published LRCN: at each time step, the likeliest word."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from trainshed.caffe.captions import END, UNKNOWN
from trainshed.data.columns.blob import BlobImage
from trainshed.data.readers.image_decoding import BadRecord, Pixels
from trainshed.data.shards.schema import Schema
from trainshed.errors import InputError
from trainshed.inference.export import inputs_from, load_saved_model, served
from trainshed.store import Location


class Captioner:
    def __init__(self, folder: Path, schema: Schema, words: Sequence[str]) -> None:
        images = [each for each in schema.inputs if each.declared.get("type") == "blob_image"]
        embedded = [each for each in schema.inputs if each.declared.get("below")]
        markers = [each for each in schema.inputs if each not in (*images, *embedded)]
        if not len(images) == len(embedded) == len(markers) == 1 or markers[0].column != embedded[0].column:
            raise InputError(
                "This model is no captioner. Name a run whose net reads an image, words and their markers."
            )
        [self._image], [self._words], [self._markers] = images, embedded, markers
        if len(words) >= (ids := self._words.declared["below"]):
            raise InputError(
                f"The net has {ids:,} ids, too few for this vocabulary. Name the one that it trained with."
            )
        self._schema, self._vocabulary = schema, words
        self._saved, self._wanted = load_saved_model(folder)

    def _pixels(self, file: Location) -> Pixels:
        reader = BlobImage(shape=self._image.declared["shape"], pixels="encoded", resize=True)
        try:
            return reader.pixels_of(file.read())
        except (FileNotFoundError, IsADirectoryError):
            raise InputError(f"{file} is no file. Name photographs.") from None
        except BadRecord as error:
            raise InputError(f"{file} {error}.") from None

    def __call__(self, photographs: Sequence[Location]) -> list[str]:
        words = np.full((len(photographs), self._words.column.shape[0] or 1), END)
        markers = np.ones_like(words)
        markers[:, 0] = 0
        batch = {self._image.key: np.stack(list(map(self._pixels, photographs))), self._markers.key: markers}
        for place in range(1, words.shape[1]):
            outputs = served(self._saved, inputs_from(batch | {self._words.key: words}, self._schema, self._wanted))
            # The net may have more ids than the vocabulary has words.
            words[:, place] = np.argmax(tf.nest.flatten(outputs)[0][:, place - 1, : len(self._vocabulary) + 1], axis=1)
            if (words[:, 1 : place + 1] == END).any(axis=1).all():
                break
        sentences = (row[: row.index(END)] for row in ([*row[1:], END] for row in words.tolist()))
        return [" ".join(self._vocabulary[word - UNKNOWN] for word in sentence) for sentence in sentences]
