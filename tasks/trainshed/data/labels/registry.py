"""The kinds of label by name."""

from trainshed.data.labels import blob, classes, item, mask, next_word, number, one_class, tags, text
from trainshed.data.labels.kind import Kind
from trainshed.data.shards.arrow_io import read_table
from trainshed.data.shards.prepared import Split
from trainshed.data.shards.schema import LABEL_SUMMARY, Field, Schema
from trainshed.spec import Column
from trainshed.store import Location
from trainshed.store.records import StoredFile

KINDS: dict[str, Kind] = {
    "class": one_class.ClassKind(),
    "number": number.NumberKind(),
    "classes": classes.ClassesKind(),
    "tags": tags.TagsKind(),
    "mask": mask.MaskKind(),
    "item": item.ItemKind(),
    "text": text.TextKind(),
    "next_word": next_word.NextWordKind(),
    "blob": blob.BlobKind(),
}


def label_kind(label: Field | Column) -> Kind:
    return KINDS[label.type]


def label_summary(folder: Location, schema: Schema, train: Split) -> list[StoredFile]:
    """Writes what the label's kind keeps of the training shards in `folder`, if anything."""
    content = label_kind(schema.label).summary(schema, (read_table(folder / shard.name) for shard in train.shards))
    if content is None:
        return []
    (folder / LABEL_SUMMARY).write(content)
    return [StoredFile.of(LABEL_SUMMARY, content)]
