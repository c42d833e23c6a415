"""The prepare stage: turns raw inputs into shards, once for each fingerprint."""

import logging
import secrets
from contextlib import suppress

from pyspark import SparkContext

from trainshed.config.recipe import Recipe
from trainshed.data.catalog import Catalog, catalog_inputs
from trainshed.data.downloads import copy_into_store, needs_copy
from trainshed.data.formats import Source
from trainshed.data.shards.placement import SHARD_BYTES
from trainshed.data.shards.prepared import DATA_PROFILE, Manifest, Prepared, prepared_folder
from trainshed.errors import InputError, StoreError
from trainshed.runs.stage_results import PrepareResult
from trainshed.spark.errors import plain_errors
from trainshed.spark.session import start_spark, task_scratch
from trainshed.stages.context import StageContext
from trainshed.stages.metric_check import check_metrics
from trainshed.stages.prepare.images import prepare_images
from trainshed.stages.prepare.passes import PrepareJob
from trainshed.stages.prepare.table import prepare_table
from trainshed.stages.prepare.text import prepare_text
from trainshed.store import Location
from trainshed.store.records import MANIFEST, write_record

log = logging.getLogger(__name__)


def prepare(context: StageContext) -> PrepareResult:
    run = context.run
    prepared, reused = prepare_data(
        start_spark(), run.recipe, run.store, run.attempt.inputs_digest, scratch=run.scratch
    )
    write_record(run.folder / DATA_PROFILE, prepared.manifest)
    log.info("%s %s", "Reusing prepared data:" if reused else "Prepared", _describe(prepared.manifest))
    check_metrics(run.recipe, prepared.manifest)
    return PrepareResult(prepared=prepared.folder.uri, reused=reused)


def prepare_data(
    spark: SparkContext,
    recipe: Recipe,
    store: Location,
    planned_digest: str | None = None,
    piece_bytes: int = SHARD_BYTES,
    scratch: Location | None = None,
) -> tuple[Prepared, bool]:
    """Prepares a recipe's data unless the store has it. Returns the data, and whether it was reused."""
    catalog = catalog_inputs(recipe.data)
    _refuse_change(planned_digest or catalog.digest, catalog)
    folder = prepared_folder(store, catalog.fingerprint(recipe))
    if prepared := Prepared.find(folder):
        return prepared, True
    # Two runs may prepare the same data at once. Their shards are equal, and their scratch files apart.
    scratch = (scratch or store / "scratch") / secrets.token_hex(8)
    job = PrepareJob(spark, recipe, catalog.order(recipe.data), folder, scratch, piece_bytes)
    build = prepare_text if catalog.is_text else prepare_table if recipe.data.label else prepare_images
    try:
        with plain_errors():
            manifest = build(job, with_copies(spark, catalog, store))
    finally:
        with suppress(StoreError):
            scratch.delete()
    _refuse_change(catalog.digest, catalog_inputs(recipe.data))
    write_record(folder / MANIFEST, manifest)
    return Prepared(folder, manifest), False


def _refuse_change(expected_digest: str, catalog: Catalog) -> None:
    if catalog.digest != expected_digest:
        raise InputError("The input files changed after the run was planned. Start it again once they are complete.")


def with_copies(spark: SparkContext, catalog: Catalog, store: Location) -> Catalog:
    files = [file for source in catalog.splits.values() for file in source.files] + [catalog.vocab]
    # One archive often serves several splits, and is fetched once.
    wanted = list({file.uri: file for file in files if file and needs_copy(file)}.values())
    if not wanted:
        return catalog
    fetched = spark.parallelize(wanted, len(wanted)).map(lambda file: copy_into_store(file, store, task_scratch()))
    copies = {file.uri: file for file in fetched.collect()}
    splits = {
        split: Source(source.format, [file.with_copy_of(copies.get(file.uri)) for file in source.files])
        for split, source in catalog.splits.items()
    }
    return Catalog(splits, catalog.vocab and catalog.vocab.with_copy_of(copies.get(catalog.vocab.uri)))


def _describe(manifest: Manifest) -> str:
    if manifest.is_text:
        sizes = ", ".join(f"{split.tokens:,} {name}" for name, split in manifest.splits.items())
        return f"{sizes} tokens, with a vocabulary of {manifest.num_classes:,}"
    sizes = ", ".join(f"{split.rows:,} {name}" for name, split in manifest.splits.items())
    if manifest.fields:
        goal = f"in {manifest.num_classes} classes" if manifest.class_names else "for regression"
        return f"{sizes} rows of {manifest.columns['features'].shape[0]} features {goal}"
    shape = "x".join(map(str, manifest.columns["image"].shape))
    return f"{sizes} images of {shape} in {manifest.num_classes} classes"
