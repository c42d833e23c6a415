"""Extracts layers' outputs, keyed by SampleID."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from trainshed.config.recipe import Features
from trainshed.data.loader.batches import POSITION
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.schema import LABEL, SAMPLE_ID, SOURCE
from trainshed.training.build import BuiltModel


def extracted(
    built: BuiltModel, settings: Features, batches: Iterable[Columns], note_progress: Callable[[], None]
) -> Iterator[Columns]:
    mean, std = built.prepared.schema.label.scaling
    extract = built.parts.features([name for name in settings.layers if name != settings.label])
    for batch in batches:
        ids, places = batch.pop(SAMPLE_ID), batch.pop(POSITION)
        batch.pop(SOURCE, None)
        values = {name: np.asarray(tensor, np.float32) for name, tensor in extract(batch).items()}
        first_label = batch[LABEL].reshape(len(ids), -1) * std + mean
        labels = {settings.label: first_label.astype(np.float32)} if settings.label else {}
        note_progress()
        yield (
            {SAMPLE_ID: ids, POSITION: places}
            | {name: values[name] for name in settings.layers if name in values}
            | labels
        )
