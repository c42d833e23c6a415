"""Catalogs a recipe's inputs: their files, their formats and the fingerprint that names their prepared data."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from trainshed.config.recipe import Data, Recipe
from trainshed.data.files.archives import is_tar
from trainshed.data.files.discovery import HASH_MARK, InputFile, find_files, known_by_content
from trainshed.data.formats import Source, find_source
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


@dataclass(frozen=True)
class Catalog:
    """The input files of each split, and the vocabulary file if the recipe names one."""

    splits: dict[str, Source]
    vocab: InputFile | None

    @property
    def is_text(self) -> bool:
        return self.splits["train"].is_text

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

        return digest_of({key: [identity(key, file) for file in files] for key, files in self._by_key()})

    def listing(self) -> dict[str, list[FileInfo]]:
        return {
            key: [FileInfo(file.uri, file.size, file.version) for file in files[:_LISTED_FILES]]
            for key, files in self._by_key()
        }

    def order(self, data: Data) -> str:
        """Returns the order of the prepared records: `shuffled` or `source`.

        Text keeps its order by default, because a language model carries its state from one sentence into the next.
        """
        return data.order or ("source" if self.is_text else "shuffled")

    def fingerprint(self, recipe: Recipe) -> str:
        data = recipe.data
        if self.is_text:
            settings = _hashed_settings(data, "vocab_size", "text", "csv")
        elif data.label:
            settings = _hashed_settings(data, "label", "features", "task", "table")
        else:
            settings = recipe.transform.model_dump(mode="json", include={"resize", "color"})
            settings |= _hashed_settings(data, "classes", "table")
        holdout = None if data.validation else data.holdout or None
        formats = {split: source.format for split, source in self.splits.items()}
        return digest_of([_FINGERPRINT_VERSION, self.digest, formats, self.order(data), holdout, settings])[:32]


def _hashed_settings(data: Data, *keys: str) -> dict[str, Any]:
    settings = data.model_dump(mode="json", include=set(keys))
    for key in settings.keys() & _ALWAYS_HASHED:
        changed = getattr(data, key).model_dump(mode="json", exclude_defaults=True)
        settings[key] = {name: settings[key][name] for name in _ALWAYS_HASHED[key] | changed.keys()}
    return settings


def catalog_inputs(data: Data) -> Catalog:
    splits = {split: find_source(f"data.{split}", sources, data.format) for split, sources in data.splits.items()}
    for split, source in splits.items():
        if data.label and source.format != "parquet":
            raise InputError(
                f"data.label names a column, but data.{split} ({source.files[0].uri}) holds {source.format}. "
                "Write the table as Parquet, or remove data.label."
            )
        if source.is_text != splits["train"].is_text:
            raise InputError(
                f"data.train holds {splits['train'].format} but data.{split} ({source.files[0].uri}) holds "
                f"{source.format}. Give data.{split} the same kind of data, or set it to null."
            )
    if not data.vocab:
        return Catalog(splits, None)
    vocab = known_by_content(find_files("data.vocab", [data.vocab]))
    if len(vocab) > 1:
        raise InputError(f"data.vocab: {data.vocab} names {len(vocab)} files. Name the one vocabulary file.")
    return Catalog(splits, vocab[0])
