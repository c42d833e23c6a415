"""Measures each input's importance: how much the loss rises when its values are shuffled among the rows."""

from collections.abc import Callable, Sequence

import numpy as np

from trainshed.data.loader.blocks import is_plain_table
from trainshed.data.loader.row_sample import RowSample, values_of_a_row
from trainshed.data.shards.prepared import Prepared
from trainshed.worker.analysis.sample_scorer import SampleScorer

_MOST_PASSES, _FIRST_GROUPS = 128, 16
_MOST_ROWS, _FEWEST_ROWS, _MOST_REPEATS = 4096, 256, 3
_MOST_VALUES = 2**25
_FEWEST_TO_TELL = 30


def searched(names: Sequence[str], rise_of: Callable[[Sequence[str]], float]) -> dict[str, float]:
    """Returns each name's rise, the largest first.

    Of too many names it shuffles groups, keeps halving the one that matters most, and returns those it reaches.
    """
    size = 1 if len(names) <= _MOST_PASSES else -(-len(names) // _FIRST_GROUPS)
    rises = {(group := tuple(names[n : n + size])): rise_of(group) for n in range(0, len(names), size)}
    for _ in range((_MOST_PASSES - len(rises)) // 2):
        if not (several := [group for group in rises if len(group) > 1]):
            break
        del rises[group := max(several, key=rises.__getitem__)]
        rises |= {half: rise_of(half) for half in (group[: len(group) // 2], group[len(group) // 2 :])}
    return {group[0]: rise for group, rise in sorted(rises.items(), key=lambda each: -each[1]) if len(group) == 1}


def importance_of(prepared: Prepared, sample: RowSample, scorer: SampleScorer) -> dict[str, float]:
    # The input that a label goes with cannot be another row's.
    partner = prepared.schema.partner
    fields = {e.name: e for e in prepared.schema.inputs if not e.is_part and e is not partner}
    chance = np.random.default_rng(0)
    if len(fields) < 2 or len(sample) < _FEWEST_TO_TELL:
        return {}
    affordable = _MOST_VALUES // (min(len(fields), _MOST_PASSES) * values_of_a_row(prepared))
    count = int(np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS)) if is_plain_table(prepared.schema) else _FEWEST_ROWS
    # Few rows come several times, each time with another's values.
    rows = np.tile(chance.permutation(len(sample)), _MOST_REPEATS)[:count]
    own, others = sample.rows(rows), sample.rows(chance.permutation(rows))
    loss = scorer.loss(own)

    def rise_of(names: Sequence[str]) -> float:
        keys = [fields[name].key_of(extra) for name in names for extra in ("", *fields[name].extras)]
        return scorer.loss(own | {key: others[key] for key in keys}) - loss

    return {name: rise for name, rise in searched(list(fields), rise_of).items() if np.isfinite(rise)}
