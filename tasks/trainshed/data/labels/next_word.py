"""The label of plain text: each token's successor."""

from collections.abc import Sequence

from trainshed.data.labels.kind import Kind
from trainshed.data.shards.schema import Field


class NextWordKind(Kind):
    head = "next_word:NextWordHead"
    headline = ("perplexity",)
    generates = True

    def always(self, label: Field) -> Sequence[str]:
        return ("perplexity",)
