"""What the labels with a class for each word or pixel share."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from trainshed.data.columns.column_type import Array
from trainshed.data.labels.kind import Kind, Rowwise, some_training_rows, stored
from trainshed.data.shards.prepared import Prepared
from trainshed.data.shards.schema import Field
from trainshed.runs.scores import COUNT


class PlacesKind(Kind):
    """A kind with a class at each place of a row. A stored value outside the classes marks one that is not scored."""

    stands_alone = True

    def always(self, label: Field) -> Sequence[str]:
        return ("accuracy", *self.offered)

    def trivial(self, label: Field, right: Array) -> dict[str, Array]:
        """Returns the baseline's sums of the kind's own scores, given how many places of each row it gets right."""
        raise NotImplementedError

    def baseline(self, prepared: Prepared, label: Field) -> Rowwise:
        """Predicts the commonest class everywhere."""
        size = label.column.size or 1

        def counts(rows: Array) -> Array:
            return np.array([np.bincount(row[(row >= 0) & (row < size)], minlength=size) for row in rows])

        trained = np.maximum(sum(counts(rows.reshape(1, -1))[0] for rows in some_training_rows(prepared, label)), 1)

        def scored(table: pa.Table) -> dict[str, Array]:
            found = counts(stored(table, label))
            right, losses = found[:, trained.argmax()], found @ -np.log(trained / trained.sum())
            return {COUNT: found.sum(axis=1), "loss": losses, "accuracy": right} | self.trivial(label, right)

        return scored
