"""Extracts layers' outputs, keyed by SampleID."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from trainshed.config.recipe import Features
from trainshed.data.loader.shard_cache import SAMPLE_ID, Columns
from trainshed.training.interfaces import Parts


def extracted(
    parts: Parts, settings: Features, batches: Iterable[Columns], note_progress: Callable[[], None]
) -> Iterator[Columns]:
    extract = parts.features([name for name in settings.layers if name != settings.label])
    for batch in batches:
        ids = batch.pop(SAMPLE_ID)
        values = {name: np.asarray(tensor, np.float32) for name, tensor in extract(batch).items()}
        labels = {settings.label: batch["label"][:, None].astype(np.float32)} if settings.label else {}
        note_progress()
        yield {SAMPLE_ID: ids} | {name: values[name] for name in settings.layers if name in values} | labels
