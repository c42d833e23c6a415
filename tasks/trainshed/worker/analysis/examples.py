"""Shows a few scored rows beside the model's answers, for the kinds of label that have no class to count."""

from collections.abc import Callable

import numpy as np

from trainshed.data.labels.registry import label_kind
from trainshed.data.loader.batches import Batches, scoring_size_of
from trainshed.inference.predictions import Decoding
from trainshed.runs.analysis import Example
from trainshed.training.build import BuiltModel
from trainshed.training.interfaces import Tensor

_SHOWN, _SHOWN_IMAGES, _SAMPLED = 8, 4, 64


def examples_of(built: BuiltModel, batches: Batches, note_progress: Callable[[], None]) -> dict[str, object]:
    """Returns the `examples` and the `sampled_scores` of an analysis."""
    head, train, examples = built.heads[0], built.run.recipe.train, list[Example]()
    assert built.probe is not None
    assert built.scored_outputs is not None
    decoding = Decoding(built.heads, built.probe.probabilities[:1], {})
    wanted = _SAMPLED if label_kind(head.label).sampled else _SHOWN
    for batch in batches.scoring(0, 1, -(-wanted // scoring_size_of(train)), ids=True):
        batch = {key: column[: wanted - len(examples)] for key, column in batch.items()}
        tensors: dict[str, Tensor] = {key: column for key, column in batch.items() if column.dtype != object}
        decoded = {name: np.asarray(each) for name, each in decoding(tensors, built.scored_outputs).items()}
        examples += head.examples(batch, decoding.as_text(decoded))
        note_progress()
    shown = _SHOWN_IMAGES if examples[0].are_images else _SHOWN
    return {"examples": examples[:: -(-len(examples) // shown)], "sampled_scores": head.sampled_scores(examples)}
