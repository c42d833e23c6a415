"""The label `item`: the one that a row chose, out of very many."""

import io
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from pydantic import Field as Limits

from trainshed.config.data import Typed
from trainshed.config.metric_names import AT_A_RANK
from trainshed.config.recipe import Recipe, Train
from trainshed.config.values import Positive, ScalarText
from trainshed.data.columns.category import Category
from trainshed.data.columns.column_type import Array, BadValue, Fit
from trainshed.data.columns.lookup import FIRST
from trainshed.data.columns.values import EMPTY, refuse_any
from trainshed.data.labels.kind import STANDS_ALONE, Kind, LabelType, Rowwise, stored
from trainshed.data.shards.prepared import Manifest, Prepared
from trainshed.data.shards.schema import LABEL_SUMMARY, Field, Schema, Spelling
from trainshed.errors import InputError

_MOST_VALUES = 20_000_000
_MOST_UPDATED_WHOLE = 100_000
_LARGEST_BATCH, _SCORING_ROWS = 4096, 256
# Each of them is scored against all items.
_MOST_VALIDATED = 25_600


def at_a_rank(name: str, places: Any, log: Any) -> Any:
    """Returns `recall@K` or `ndcg@K` of rows whose items have these places, from 0. `log` is NumPy's or another."""
    measure, _, most = name.partition("@")
    # 1 within the first K places and 0 beyond, in operations that every array has.
    is_found = (1 + (gap := int(most) - 0.5 - places) / abs(gap)) / 2
    return is_found if measure == "recall" else is_found * log(2.0) / log(places + 2)


class Choices(NamedTuple):
    """What the training rows chose: how often each item, and which items each value of `per`."""

    counts: Array
    starts: Array
    """Where each value's items start among `items`, and where the last one's end."""
    items: Array

    @classmethod
    def read(cls, content: bytes) -> Self:
        return cls(**np.load(io.BytesIO(content), allow_pickle=False))

    def of(self, owners: Array) -> tuple[Array, Array]:
        """Returns the items of some values of `per`, each with its place among those values."""
        lengths = self.starts[owners + 1] - self.starts[owners]
        offsets = np.repeat(self.starts[owners] - (lengths.cumsum() - lengths), lengths)
        return np.repeat(np.arange(len(owners)), lengths), self.items[offsets + np.arange(lengths.sum())]


class Item(Category, LabelType):
    """An item's id. One that no training row has is stored as unknown, and counts as not found."""

    name = "item"
    identifies_row = True

    vocab_size: Positive = _MOST_VALUES
    buckets: None = None
    per: ScalarText | None = None
    top: Annotated[int, Limits(ge=1, le=1000)] = 10

    @property
    def partner(self) -> str | None:
        return self.per

    def typed_inputs(self, name: str, inputs: Mapping[str, Typed]) -> dict[str, Typed]:
        if self.per is None:
            return dict(inputs)
        if (owner := inputs[self.per]).type not in ("auto", "id", "category") or "buckets" in owner.options:
            raise InputError(f"data.inputs.{self.per} tells who chose '{name}'. Make it an id, with no buckets.")
        options = {"min_count": 1, "vocab_size": _MOST_VALUES} | owner.options
        return {**inputs, self.per: Typed.model_validate(options | {"type": "id"})}

    def cleaned(self, values: pa.Array, spelling: Spelling) -> pa.Array:
        values = super().cleaned(values, spelling)
        refuse_any(values.is_null(), EMPTY)
        return values

    def fit(self, statistics: Any) -> Fit:
        fit = super().fit(statistics)
        if (count := fit.values["column"].size - FIRST) < 2:
            raise BadValue(0, f"has {count} different items, so there is nothing to choose. Check it")
        fitted = STANDS_ALONE | {"of": self.per, "top": self.top}
        return Fit(fit.values | {"fitted": fitted, "about": f"one of {count:,} items"}, fit.file)

    def carried_over(self, fit: Fit, earlier: Fit) -> Fit:
        carried = super().carried_over(fit, earlier)
        return Fit(carried.values | {"fitted": fit.values["fitted"]}, carried.file)


class ItemKind(Kind):
    head = "item:ItemHead"
    types: ClassVar = {"item": Item}
    builder = "trainshed.models.query_tower:build"
    headline = ("recall@10",)
    offered = AT_A_RANK
    # It grows with the number of items.
    incomparable = ("loss",)
    stands_alone = True

    def default_metrics(self, train: Train, manifest: Manifest, label: Field, positive: int) -> list[str]:
        return ["recall@10", "ndcg@10"]

    def rule(self, recipe: Recipe, schema: Schema, rows: float) -> dict[str, Any]:
        is_large = max(each.column.size or 0 for each in schema.fields) > _MOST_UPDATED_WHOLE
        return {
            # A batch's items are its negatives, and its memory grows with their square.
            "batch_size": int(np.clip(2 ** round(np.log2(2 * np.sqrt(rows))), 64, _LARGEST_BATCH)),
            "learning_rate": 0.01,
            "clip_norm": 1.0,
            "embedding_update": "rows" if is_large else "all",
            "scoring_batch_size": _SCORING_ROWS,
            "validation_batches": _MOST_VALIDATED // _SCORING_ROWS,
        }

    def unhonoured(self, recipe: Recipe) -> dict[str, Any]:
        return {"train.loss": recipe.train.loss}

    def summary(self, schema: Schema, shards: Iterator[pa.Table]) -> bytes:
        size, owner = schema.label.column.size or 0, schema.partner
        counts, pairs = np.zeros(size, np.int64), [np.zeros(0, np.int64)]
        for table in shards:
            items = stored(table, schema.label)[:, 0]
            counts += np.bincount(items, minlength=size)
            if owner:
                owners = stored(table, owner)[:, 0].astype(np.int64)
                pairs.append(np.unique((owners * size + items)[(owners >= FIRST) & (items >= FIRST)]))
        owners, items = np.divmod(np.unique(np.concatenate(pairs)), size)
        starts = np.searchsorted(owners, np.arange(1 + ((owner and owner.column.size) or 0)))
        np.savez(file := io.BytesIO(), counts=counts, starts=starts, items=items.astype(np.int32))
        return file.getvalue()

    def baseline(self, prepared: Prepared, label: Field) -> Rowwise:
        """Offers the most popular items."""
        choices, owner = Choices.read(prepared.read(LABEL_SUMMARY)), prepared.schema.partner
        counts = np.where(np.arange(len(choices.counts)) < FIRST, 0, np.maximum(choices.counts, 1))
        order = np.argsort(np.argsort(-counts, kind="stable"))

        def scored(table: pa.Table) -> dict[str, Array]:
            items = stored(table, label)[:, 0]
            rows, had = choices.of(stored(table, owner)[:, 0]) if owner else (items[:0], items[:0])

            def by_row(values: Array) -> Array:
                return np.bincount(rows, values, len(items))

            is_offered = (items >= FIRST) & (by_row(had == items[rows]) == 0)
            places = np.where(is_offered, order[items] - by_row(order[had] < order[items[rows]]), len(counts) + 1000)
            shares = counts[items] / (counts.sum() - by_row(counts[had] * (had != items[rows]))).clip(1)
            losses = -np.log(np.where(items >= FIRST, shares, 1 / (len(counts) - FIRST)))
            return {"loss": losses} | {name: at_a_rank(name, places, np.log) for name in AT_A_RANK}

        return scored

    def for_comparison(self, ours: Field, theirs: Field) -> Field:
        if ours.fitted["of"] != theirs.fitted["of"]:
            raise InputError("It passes over other items than this run does, since its label has another `per`.")
        return theirs.model_copy(update={"name": ours.name})
