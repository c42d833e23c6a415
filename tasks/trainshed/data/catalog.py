"""Catalogs a recipe's inputs: their files, their formats and the fingerprint that names their prepared data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from trainshed.config.data import Data
from trainshed.config.recipe import Recipe
from trainshed.data.columns.augment import without_augment
from trainshed.data.files.archives import is_tar
from trainshed.data.files.discovery import HASH_MARK, InputFile, find_files, known_by_content, partition_values
from trainshed.data.formats import IMAGE_FORMATS, TABLE_FORMATS, TEXT_FORMATS, Source, find_source
from trainshed.data.shards.schema import Schema
from trainshed.errors import InputError
from trainshed.store import FileInfo
from trainshed.store.records import digest_of

_LISTED_FILES = 200
# Raising it makes every run prepare its data again, and stops earlier runs from resuming.
_FINGERPRINT_VERSION = 1
# Version 1 hashes these even at their defaults. Any later key counts only once it is set, so add none here.
_ALWAYS_HASHED = {
    "text": {"unknown", "start", "end", "lowercase", "tokenize"},
    "csv": {"column", "header", "delimiter"},
    "table": {"columns", "raw_shape"},
}
_TABLE_KEYS = ("prepare", "exclude", "id", "weight")

Kind = Literal["table", "images", "text"]
FORMATS: dict[Kind, tuple[str, ...]] = {"table": TABLE_FORMATS, "images": IMAGE_FORMATS, "text": TEXT_FORMATS}


@dataclass(frozen=True)
class Catalog:
    """The input files of each split, and the vocabulary file if the recipe names one."""

    splits: dict[str, Source]
    vocab: InputFile | None
    kind: Kind

    def _by_key(self) -> Iterator[tuple[str, list[InputFile]]]:
        for split, source in self.splits.items():
            yield f"data.{split}", [part for file in source.files for part in file.with_labels]
        if self.vocab:
            yield "data.vocab", [self.vocab]

    @property
    def digest(self) -> str:
        """A hash that changes when the input files do.

        It leaves out the paths of files known by their content, so that data can move. The name of such a file's folder
        counts only when it is a class.
        """

        def identity(key: str, file: InputFile) -> list[object]:
            source = self.splits.get(key.removeprefix("data."))
            named = source is not None and source.format == "images" and not is_tar(file)
            # A modification time tells two files apart far less surely than a hash does.
            place = file.uri if not file.version.startswith(HASH_MARK) else file.uri.split("/")[-2:] if named else None
            return [place, file.size, file.version, file.members, file.listed]

        queries = {split: source.query for split, source in self.splits.items() if source.query}
        return digest_of({key: [identity(key, file) for file in files] for key, files in self._by_key()} | queries)

    def listing(self) -> dict[str, list[FileInfo]]:
        return {
            key: [FileInfo(file.uri, file.size, file.version) for file in files[:_LISTED_FILES]]
            for key, files in self._by_key()
        }

    def order(self, data: Data) -> str:
        """Returns the order of the prepared records: `shuffled` or `source`.

        Text keeps its order by default, because a language model carries its state from one sentence into the next.
        """
        return data.order or ("source" if self.kind == "text" else "shuffled")

    def fingerprint(self, recipe: Recipe) -> str:
        recipe = without_augment(recipe)
        data = recipe.data
        if self.kind == "text":
            settings = _hashed_settings(data, "vocab_size", "text", "csv")
        elif self.kind == "table":
            settings = _hashed_settings(data, "label", "features", "task", "table") | self._table_settings(recipe)
        else:
            settings = recipe.transform.model_dump(mode="json", include={"resize", "color"})
            settings |= _hashed_settings(data, "classes", "table")
            settings |= {"inputs": data.model_dump(mode="json")["inputs"]} if recipe.names_inputs else {}
        if self.kind != "text" and recipe.names_inputs and isinstance(recipe.transform.mean, str):
            # The mean of encoded images is computed only on demand.
            settings["mean"] = True
        settings |= {"encoding": data.encoding} if data.encoding else {}
        holdout = None if data.validation else data.holdout or None
        formats = {split: source.format for split, source in self.splits.items()}
        return digest_of([_FINGERPRINT_VERSION, self.digest, formats, self.order(data), holdout, settings])[:32]

    def _table_settings(self, recipe: Recipe) -> dict[str, Any]:
        """Empty for an unpartitioned Parquet table with a builder, as version 1 has it."""
        data = recipe.data
        settings = data.model_dump(mode="json", include={*_TABLE_KEYS, "csv"}, exclude_defaults=True)
        places = [file.below_source for source in self.splits.values() for file in source.files]
        if recipe.names_inputs or any(map(partition_values, places)):
            settings["places"] = places
        if recipe.names_inputs:
            # As lists, since their order counts.
            typed = (data.declared_inputs, data.labels)
            settings["columns"] = [[(name, each.model_dump()) for name, each in some.items()] for some in typed]
            settings |= recipe.transform.model_dump(mode="json", include={"resize", "color"})
            # A partition's own name is a column if the recipe asks for it.
            settings["above"] = [partition_values(f"{path}/") for paths in data.paths.values() for path in paths]
        return settings


def _hashed_settings(data: Data, *keys: str) -> dict[str, Any]:
    settings = data.model_dump(mode="json", include=set(keys))
    for key in settings.keys() & _ALWAYS_HASHED:
        changed = getattr(data, key).model_dump(mode="json", exclude_defaults=True)
        settings[key] = {name: settings[key][name] for name in _ALWAYS_HASHED[key] | changed.keys()}
    return settings


def kind_of(train: Source, data: Data) -> Kind:
    if data.label and train.format in TABLE_FORMATS:
        return "table"
    if train.format not in (*TEXT_FORMATS, *IMAGE_FORMATS):
        raise InputError(f"data.train ({train.name}) is a table. Name the column to predict in data.label.")
    kind: Kind = "text" if train.format in TEXT_FORMATS else "images"
    if data.label and (kind == "text" or data.labels.keys() != {"label"} or data.task == "regression"):
        raise InputError(
            f"data.label names a column, but data.train ({train.name}) holds {train.format}. "
            "Give a table, or remove data.label."
        )
    for key in (key for key in (*_TABLE_KEYS, *["inputs"] * (kind == "text")) if getattr(data, key)):
        raise InputError(
            f"data.{key} is for tables, and data.train ({train.name}) is read as {kind}. "
            f"For a table, name the column to predict in data.label. Otherwise remove data.{key}."
        )
    types = {name: typed.type for name, typed in (data.declared_inputs | data.labels).items()}
    if any(types[name] not in ({"image": "image", "label": "class"}.get(name), "auto") for name in types) or any(
        name != "image" for name in data.declared_inputs
    ):
        raise InputError(f"{train.name} has the input 'image', an image, and 'label', a class. Correct data.inputs.")
    return kind


def catalog_inputs(data: Data) -> Catalog:
    splits = {split: find_source(f"data.{split}", each, data, bool(data.label)) for split, each in data.splits.items()}
    kind = kind_of(splits["train"], data)
    for split, source in splits.items():
        if source.format not in FORMATS[kind]:
            raise InputError(
                f"data.train holds {splits['train'].format} but data.{split} ({source.name}) holds "
                f"{source.format}. Give data.{split} the same kind of data, or set it to null."
            )
    if data.encoding and not {source.format for source in splits.values()} & {*TEXT_FORMATS, "jsonl", "images"}:
        raise InputError(
            f"data.encoding is for files of text, and data.train holds {splits['train'].format}. Remove it."
        )
    if not data.vocab:
        return Catalog(splits, None, kind)
    vocab = known_by_content(find_files("data.vocab", [data.vocab], data.encoding))
    if len(vocab) > 1:
        raise InputError(f"data.vocab: {data.vocab} names {len(vocab)} files. Name the one vocabulary file.")
    return Catalog(splits, vocab[0], kind)


def prediction_source(data: Data, schema: Schema) -> Source:
    """Finds `data.test`, which a prediction takes as its input."""
    source = find_source("INPUT", data.test or (), data, schema.source == "table")
    if source.format not in FORMATS[schema.source]:
        wanted = {"text": "text or CSV", "images": "images", "table": "a table"}[schema.source]
        raise InputError(f"{source.name} holds {source.format}, and this model takes {wanted}. Name that.")
    return source
