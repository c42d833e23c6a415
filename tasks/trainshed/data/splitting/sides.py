"""Gives each row its side: trained on, scored, or neither because training has seen it."""

import io
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainshed.data.loader.sample_order import share
from trainshed.data.plan import DataPlan
from trainshed.data.readers.rows import grouped
from trainshed.data.shards.arrow_io import Part
from trainshed.data.shards.permutation import mix
from trainshed.data.shards.prepared import KeySet
from trainshed.data.shards.schema import BLOCKS, NUMBERED, SEEN, TRAINED
from trainshed.data.splitting.trained_rows import KEYS_AT_ONCE, Keys, Map, TrainedRows, write_key_set
from trainshed.errors import InputError
from trainshed.store import Location

_GROUPS, _RANKS_OF_A_GROUP = 64, 2**16
# Below these, a job on Spark costs more than the work.
_FEW_PARTS, _FEW_ROWS = 128, 2**21
_NONE_HELD = -1

Hashed = Mapping[str, str]
"""The columns that a key is a hash of, each with how its cells are read."""


class RowKeys(NamedTuple):
    """What a part's rows are known by."""

    ranks: Keys
    """The rows of the lowest are held out."""
    clusters: Keys
    """Equal for rows whose errors are not independent."""
    keys: Sequence[Keys]
    """One array for each `Hashed` that was asked for."""


KeysOf = Callable[[Any, Sequence[Hashed]], RowKeys]


@dataclass(frozen=True)
class Division:
    """The parts with their sides, and the keys of all that a model of this data will have trained on."""

    parts: dict[str, list[Any]]
    trained: TrainedRows
    seen: dict[str, int]
    """By scored split, how many rows do not count because training has seen them."""


def blocks_of(clusters: Keys) -> NDArray[np.uint8]:
    return (mix(clusters, 1) % np.uint64(BLOCKS)).astype(np.uint8)


def _file(part: Part, kind: str) -> Location:
    return Location(f"{part.uri}.{kind}")


def _surveyed(keys_of: KeysOf, hashed: Sequence[Hashed], part: Part) -> int:
    found = keys_of(part, hashed)
    np.save(buffer := io.BytesIO(), np.stack([found.ranks, found.clusters, *found.keys]))
    _file(part, "keys").write(buffer.getvalue())
    return int(found.ranks.min())


def _read(part: Part) -> RowKeys:
    ranks, clusters, *keys = np.load(io.BytesIO(_file(part, "keys").read()))
    return RowKeys(ranks, clusters, keys)


def _held(ranks: Keys, cut: int) -> NDArray[np.bool_]:
    return ranks <= np.uint64(cut) if cut != _NONE_HELD else np.zeros(len(ranks), bool)


def _rank_at(run: Map, parts: Sequence[Part], place: int) -> int:
    """Returns the rank of the row at a place in their order: exactly up to 131,071, and beyond that within 0.1%."""
    stride, count = max(1, place // _RANKS_OF_A_GROUP), min(len(parts), _GROUPS)

    def lowest(group: Sequence[Part]) -> Keys:
        return np.sort(np.concatenate([_read(part).ranks for part in group]))[:place][stride - 1 :: stride]

    ranks = np.sort(
        np.concatenate(run(lowest, [[parts[n] for n in share(len(parts), g, count)] for g in range(count)]))
    )
    return int(ranks[min(place // stride, len(ranks)) - 1])


def _cut(run: Map, plan: DataPlan, parts: Sequence[Part], lowest: int) -> int:
    """Returns the highest rank that is held out. A share of hashes needs no look at the others, so it never moves."""
    if not plan.holdout:
        return _NONE_HELD
    if plan.holdout < 1 and not plan.split_by.time:
        return max(int(plan.holdout * 2**64) - 1, lowest)
    rows = sum(part.rows for part in parts)
    return _rank_at(run, parts, int(plan.holdout) if plan.holdout >= 1 else math.ceil(plan.holdout * rows))


def _write_sides(trained: TrainedRows, cut: int, group: Sequence[tuple[str, Part]]) -> Counter[tuple[str, bool]]:
    """Returns, for each split, how many of its rows are scored and how many were seen."""
    found, counts = [(split, part, _read(part)) for split, part in group], Counter[tuple[str, bool]]()
    scored = [_held(keys.ranks, cut) if split == "train" else np.ones(part.rows, bool) for split, part, keys in found]
    in_train = np.concatenate(
        [np.full(own.sum(), split == "train") for (split, _), own in zip(group, scored, strict=True)]
    )
    seen = np.zeros(len(in_train), bool)
    for number, each in enumerate(trained.sets):
        wanted = np.concatenate([keys.keys[number][own] for (_, _, keys), own in zip(found, scored, strict=True)])
        # Where repeats are natural, another file's row is a new one even if it looks the same.
        seen |= trained.holds(each, wanted) & (in_train | (NUMBERED not in each.hashed))
    by_part = np.split(seen, np.cumsum([own.sum() for own in scored]))
    for (split, part, keys), own, is_seen in zip(found, scored, by_part, strict=False):
        sides = np.full(part.rows, TRAINED, np.uint8)
        sides[own] = np.where(is_seen, SEEN, blocks_of(keys.clusters[own]))
        _file(part, "sides").write(sides.tobytes())
        counts.update({(split, True): int(is_seen.sum()), (split, False): int((~is_seen).sum())})
    return counts


def divide(
    run: Map,
    plan: DataPlan,
    parts: Mapping[str, Sequence[Part]],
    keys_of: KeysOf,
    own: Hashed,
    earlier: TrainedRows,
    folder: Location,
) -> Division:
    """Holds rows out, and marks the scored rows that are also training rows, or that an `earlier` model trained on."""
    hashed = [own, *(each.hashed for each in earlier.sets if each.hashed != own)]
    items, train = [(split, part) for split, some in parts.items() for part in some], parts["train"]
    lowest = run(partial(_surveyed, keys_of, hashed), [part for _, part in items])
    if len(items) <= _FEW_PARTS and sum(part.rows for _, part in items) <= _FEW_ROWS:
        run = lambda task, some: list(map(task, some))  # noqa: E731
    cut = _cut(run, plan, train, min(rank for rank, (split, _) in zip(lowest, items, strict=True) if split == "train"))
    rows, trains = sum(part.rows for part in train), not plan.only_scores

    def keys(number: int, cut: int) -> Iterator[Keys]:
        for found in map(_read, train if trains and number == 0 else ()):
            yield found.keys[0][~_held(found.ranks, cut)]
        for each in (each for each in earlier.sets if each.hashed == hashed[number]):
            yield from earlier.keys(each)

    def key_set(number: int) -> KeySet:
        most = rows + sum(file.size for each in earlier.sets for file in each.files) // 8
        return write_key_set(run, folder / f"trained{number}", hashed[number], partial(keys, number, cut), most)

    trained = TrainedRows(folder, list(map(key_set, range(len(hashed)))), earlier.is_whole)
    groups = [[items[n] for n in numbers] for numbers, _ in grouped([part.rows for _, part in items], KEYS_AT_ONCE)]
    counts = sum(run(partial(_write_sides, trained, cut), groups), Counter[tuple[str, bool]]())
    if counts["train", True] + counts["train", False] == rows:
        raise InputError(_all_held(plan, rows))
    seen = {"validation" if split == "train" else split: n for (split, is_seen), n in counts.items() if is_seen}
    sided = {split: [replace(part, sides=_file(part, "sides").uri) for part in some] for split, some in parts.items()}
    return Division(sided, trained, seen)


def _all_held(plan: DataPlan, rows: int) -> str:
    remedy = "Lower it" if plan.holdout >= 1 else "Give it more rows that differ"
    if column := plan.split_by.column:
        remedy = f"Name a column with more different values than '{column}' in data.split_by"
    return (
        f"data.holdout takes all {rows:,} rows of {plan.sources['train']}, and leaves none to train on. "
        f"{remedy}, or set data.holdout to 0."
    )


def unseen_rows(
    run: Map, parts: Sequence[Part], keys_of: KeysOf, trained: TrainedRows, is_training_file: bool
) -> NDArray[np.uint8]:
    """Returns each row's block, or SEEN if the model has trained on it."""
    sets = [each for each in trained.sets if is_training_file or NUMBERED not in each.hashed]

    def sides(part: Part) -> NDArray[np.uint8]:
        found = keys_of(part, [each.hashed for each in sets])
        seen = [trained.holds(each, keys) for each, keys in zip(sets, found.keys, strict=True)]
        return np.where(np.any(seen, axis=0), SEEN, blocks_of(found.clusters)).astype(np.uint8)

    return np.concatenate(run(sides, parts))
