"""Names the prepared data of a new run. It shares an earlier run's only if that is sure to be the same."""

import secrets

import numpy as np

from trainshed.config.recipe import Recipe
from trainshed.data.catalog import Catalog
from trainshed.data.columns.packed import too_fine_for_float32
from trainshed.data.formats import Source
from trainshed.data.pretrained.columns import as_fingerprinted
from trainshed.data.pretrained.planning import places_of
from trainshed.data.readers.lmdb import KeyRange
from trainshed.data.shards.earlier_model import EarlierModel
from trainshed.data.shards.prepared import Prepared, prepared_folder
from trainshed.store import Location
from trainshed.store.records import digest_of


def fingerprint_for(catalog: Catalog, recipe: Recipe, code_digest: str | None, store: Location) -> str:
    fingerprint = catalog.fingerprint(as_fingerprinted(recipe, places_of(recipe)))
    if code_digest:
        fingerprint = digest_of([fingerprint, code_digest])[:32]
    if catalog.kind != "images" and (model := EarlierModel.of(recipe)):
        fingerprint = digest_of([fingerprint, model.digest])[:32]
    earlier = Prepared.find(prepared_folder(store, fingerprint))
    # Nothing tells whether a query's tables, or the files that a table names, have changed.
    if recipe.data.queries or (earlier and earlier.schema.reads_other_files):
        return secrets.token_hex(16)
    if earlier and earlier.manifest.format == 1 and _may_be_misread(earlier, catalog):
        return digest_of([fingerprint, 2])[:32]
    return fingerprint


def _holds_raw_pixels(source: Source) -> bool:
    """Goes by an LMDB's first record, if that can be read without a download."""
    file = source.files[0]
    if source.format != "lmdb" or not file.location.local_path:
        return file.location.scheme == "bundled"
    return all(picture.file is None for picture in KeyRange(file, b"", 1).pictures(file.location.local_path.parent))


def _may_be_misread(prepared: Prepared, catalog: Catalog) -> bool:
    """Format 1 misread some CSV files, code pages, image files, label lists, very fine numbers and accents."""
    sources = catalog.splits.values()
    if catalog.kind == "images":
        return not all(source.format == "idx" or _holds_raw_pixels(source) for source in sources)
    if catalog.kind == "text":
        return any(source.format == "csv" for source in sources) or not "".join(prepared.vocabulary).isascii()
    fields = prepared.schema.inputs
    widths = [len(each.fitted["values"]) if each.column.size else each.column.shape[0] or 0 for each in fields]
    is_number = np.repeat([each.column.size is None for each in fields], widths)
    mean, std = prepared.mean[is_number], prepared.std[is_number]
    accented = not "".join(prepared.schema.label.column.names or ()).isascii()
    return accented or bool(np.any(std == 1)) or too_fine_for_float32(mean, std)
