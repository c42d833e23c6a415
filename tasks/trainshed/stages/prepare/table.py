"""Prepares a Parquet table of features and a label on Spark."""

from collections.abc import Sequence

import numpy as np

from trainshed.data.catalog import Catalog
from trainshed.data.columns.table_layout import decide_table_layout
from trainshed.data.columns.table_parts import TablePart, table_pieces
from trainshed.data.formats import Source
from trainshed.data.shards.prepared import MEAN, STD, Manifest, write_array
from trainshed.spark.session import task_scratch
from trainshed.stages.prepare.passes import PrepareJob, splits_of


def table_parts(
    job: PrepareJob, sources: dict[str, Source], features: Sequence[str] | None, labelled: bool = True
) -> dict[str, list[TablePart]]:
    data, size = job.recipe.data, job.piece_bytes
    pieces = {}
    for split, source in sources.items():
        files = job.spread([file for file in source.files if file.size])
        if features is None:
            # Every file then gives the first one's columns, in its order.
            found = files.flatMap(lambda file: table_pieces(file, data, task_scratch(), None)).take(1)
            features = found[0].features if found else None
        pieces[split] = files.flatMap(
            lambda file, names=features: table_pieces(file, data, task_scratch(), names, labelled)  # type: ignore[misc]
        ).collect()
    return job.first_pass(pieces, lambda piece, stem: piece.write_parts(stem, size, task_scratch()))


def prepare_table(job: PrepareJob, catalog: Catalog) -> Manifest:
    parts = table_parts(job, catalog.splits, job.recipe.data.features)
    layout = decide_table_layout(parts["train"], job.recipe.data)
    placement = job.placement(parts["train"], scattered=True)
    split_stats = job.second_pass(parts, placement, lambda item: layout.finish(item.part))

    mean = split_stats["train"].sums / placement.kept
    std = np.sqrt(np.maximum(split_stats["train"].squares / placement.kept - mean**2, 0))
    numeric = np.array([field.categories is None for field in layout.fields for _ in field.feature_names])
    varies = numeric & (std > 1e-6 * np.maximum(np.abs(mean), 1))
    return Manifest(
        order=job.order,
        columns=layout.columns,
        splits=splits_of(split_stats),
        num_classes=len(layout.class_names or "1"),
        class_names=layout.class_names,
        fields=layout.fields,
        files=[
            write_array(job.folder / MEAN, np.where(numeric, mean, 0)),
            write_array(job.folder / STD, np.where(varies, std, 1)),
        ],
    )
