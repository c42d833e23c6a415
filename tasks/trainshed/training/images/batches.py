"""A worker's batches, with their images decoded and augmented."""

import math
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cached_property
from pathlib import Path

import numpy as np

from trainshed.config.recipe import Recipe
from trainshed.data.columns.augment import Augment, augments_of, moves_with
from trainshed.data.loader import batches as stored
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.shards.permutation import mix
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Schema
from trainshed.system.stopwatch import Stopwatch
from trainshed.training.images.decoder import SEEDS, Decoder, moved_mask
from trainshed.training.interfaces import Array
from trainshed.training.prefetcher import one_ahead

DECODING = Stopwatch()
"""Runs while this process decodes or augments images for training."""


class CentralViews:
    """Replaces the encoded images of a batch with the pixels that are scored. Other columns pass unchanged."""

    def __init__(self, schema: Schema) -> None:
        self._decoders = {field.key: Decoder(field) for field in schema.inputs if field.encoded}

    def __call__(self, batch: Columns) -> Columns:
        return batch | {key: decode(batch[key]) for key, decode in self._decoders.items() if key in batch}


def _seeds(random: Array, column: int) -> Array:
    """Spreads a row's random numbers, which follow from the seed and its place in the sample order, into seeds."""
    bits = random.reshape(-1, random.shape[-1]).view(np.uint32)
    return mix(*bits.T[..., None], column, np.arange(math.prod(SEEDS))).view(np.int64).reshape(-1, *SEEDS)


class _ReadAhead:
    """Reads the files of the next batches while those of these are decoded, so that no core waits for them."""

    def __init__(self, batches: stored.Batches) -> None:
        self._stored, self._thread = batches, ThreadPoolExecutor(1, "files")
        self._ahead: tuple[range, Future[Columns]] | None = None

    def training(self, batches: range) -> Columns:
        pieces, known = [], 0
        if self._ahead and self._ahead[0].start == batches.start:
            pieces, known = [self._ahead[1].result()], len(self._ahead[0])
        if missing := batches[known:]:
            pieces.append(self._thread.submit(self._stored.training, missing).result())
        upcoming = range(batches.stop, batches.stop + len(batches))
        self._ahead = upcoming, self._thread.submit(self._stored.training, upcoming)
        return {key: np.concatenate([piece[key] for piece in pieces])[: len(batches)] for key in pieces[0]}

    def scoring(self, rank: int, workers: int, most: int | None, ids: bool) -> Iterator[Columns]:
        # The shards are for one thread at a time.
        wait([self._ahead[1]] if self._ahead else [])
        return self._stored.scoring(rank, workers, most, ids)


class _Decoded:
    """`Batches` of pixels. The prefetcher calls `training` while the steps before are taken."""

    rows_continue = False

    def __init__(self, batches: stored.Batches, schema: Schema, augments: dict[str, Augment]) -> None:
        self._stored, self._schema, self._augments = _ReadAhead(batches), schema, augments

    @cached_property
    def _augmenting(self) -> list[dict[str, Decoder]]:
        """For each image, its decoder and that of its mask, by their keys. They get the same seeds."""
        label, found = self._schema.label, []
        for field in (field for field in self._schema.inputs if field.key in self._augments):
            augment = self._augments[field.key]
            mask = {label.key: Decoder(label, augment, moved_mask)} if moves_with(self._schema) == field.key else {}
            found.append({field.key: Decoder(field, augment)} | mask)
        return found

    @cached_property
    def _central(self) -> CentralViews:
        return CentralViews(self._schema)

    def training(self, batches: range) -> Columns:
        columns = self._stored.training(batches)
        for number, decoders in enumerate(self._augmenting):
            for key, decode in decoders.items():
                images = columns[key]
                with DECODING.running():
                    pixels = decode(images.reshape(-1, *images.shape[2:]), _seeds(columns["random"], number))
                columns[key] = pixels.reshape(*images.shape[:2], *pixels.shape[1:])
        return columns

    def scoring(self, rank: int, workers: int, most: int | None = None, ids: bool = False) -> Iterator[Columns]:
        """Decodes each batch while the one before it is scored."""
        return one_ahead(map(self._central, self._stored.scoring(rank, workers, most, ids)))


def open_batches(
    prepared: Prepared,
    split: str,
    recipe: Recipe,
    rank: int,
    workers: int,
    scratch: Path,
    streams: int | None = None,
    by_block: bool = False,
) -> stored.Batches:
    """As `data.loader.batches.open_batches`, with every image as pixels of the model's size."""
    batches, schema = (
        stored.open_batches(prepared, split, recipe, rank, workers, scratch, streams, by_block),
        prepared.schema,
    )
    augments = augments_of(recipe, schema)
    changed = {key: each for key, each in augments.items() if each.changes_single_images or key in schema.encoded_keys}
    return _Decoded(batches, schema, changed) if changed else batches
