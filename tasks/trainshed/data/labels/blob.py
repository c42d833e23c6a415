"""The label `blob`: numbers of any shape, which only a Caffe net can score."""

from typing import ClassVar

from trainshed.data.columns.blob import BLOB, Blob
from trainshed.data.labels.kind import Kind
from trainshed.data.shards.schema import Field
from trainshed.errors import InputError


class BlobKind(Kind):
    head = "blob:BlobHead"
    types: ClassVar = {BLOB: Blob}

    def for_comparison(self, ours: Field, theirs: Field) -> Field:
        raise InputError("Its labels are blobs, which only its own Caffe net can score.")
