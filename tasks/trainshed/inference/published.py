"""A published model in the caller's own process: what `trainshed.api.load` returns."""

import logging
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from trainshed.config.user_code import IsolatedCode
from trainshed.data.corpus.parts import sentences_in
from trainshed.data.describe import log_unseen, unseen_in
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.notes import taking_notes
from trainshed.data.shards.packing import Packer
from trainshed.data.shards.prepared import trained_schema, vocabulary_in
from trainshed.data.shards.schema import SAMPLE_ID, SCHEMA, VOCABULARY, Schema
from trainshed.data.tables.given_rows import GivenRows, RowEncoder, given_parts
from trainshed.errors import InputError
from trainshed.inference.language_model import saved_language_model
from trainshed.inference.predictions import Predictor
from trainshed.runs.run import Run
from trainshed.runs.serving import CODE, SERVING, Serving, serving_of
from trainshed.store import Location
from trainshed.store.records import read_record
from trainshed.training.images.batches import CentralViews

TEXT = "text"
"""The one column of a language model's rows."""
_ROWS_AT_ONCE = 64

log = logging.getLogger(__name__)


class PublishedModel:
    """A model with its column types. Several threads may call `predict` at once."""

    def __init__(self, folder: Location, schema: Schema, serving: Serving) -> None:
        self.recipe, self.schema = serving.recipe, schema.for_prediction()
        self._scratch = tempfile.TemporaryDirectory(prefix="trainshed-model-")
        local = folder.local_folder(scratch := Path(self._scratch.name))
        if schema.sampling == "token_stream":
            vocabulary = vocabulary_in((local / VOCABULARY).read_bytes())
            self._language = saved_language_model(local, vocabulary, self.recipe.data.text)
            return
        self._code = IsolatedCode((local / CODE).read_bytes(), scratch / "code") if (local / CODE).is_file() else None
        with self._code or nullcontext():
            self._encoder = RowEncoder(self.schema, self.recipe.data, Location(str(local)))
        self._packer, self._pixels = Packer(schema, lambda name: (local / name).read_bytes()), CentralViews(schema)
        self.predictor = Predictor(local, schema, serving)

    @classmethod
    def of_run(cls, run: Run) -> Self:
        return cls(run.model_folder, trained_schema(run), serving_of(run))

    @classmethod
    def in_folder(cls, folder: Location) -> Self:
        serving, schema = read_record(folder / SERVING, Serving), read_record(folder / SCHEMA, Schema)
        if serving is None or schema is None:
            raise InputError(f"{folder} lacks {SERVING} or {SCHEMA}. Copy a run's whole model/.")
        return cls(folder, schema.for_model(serving.recipe), serving)

    def predict(self, rows: Any, *, base64_images: bool = False) -> pd.DataFrame:
        """Scores raw values.

        Args:
            rows: A list of dicts, or a pandas DataFrame. An image is a file's bytes or its path. A language model
                takes one sentence in the column `text`.
            base64_images: Takes text in an image's column for the file in base64, and never for a path.

        Returns:
            The columns that `trainshed predict` writes, in the order of the rows, and with a DataFrame's index.
        """
        if not (parts := list(given_parts(rows, [each.name for each in self.schema.inputs], base64_images))):
            return pd.DataFrame({SAMPLE_ID: []})
        batches = [self._sentences(parts)] if self.schema.sampling == "token_stream" else self._records(parts)
        cells = {name: _cells([batch[name] for batch in batches]) for name in batches[0]}
        return pd.DataFrame(cells, index=rows.index if isinstance(rows, pd.DataFrame) else None)

    def _records(self, parts: list[GivenRows]) -> list[Columns]:
        size = self.recipe.train.scoring_batch_size or _ROWS_AT_ONCE
        with taking_notes() as notes, self._code or nullcontext():
            encoded = self._encoder.encoded(parts)
        for warning in notes.warnings.values():
            log.warning("%s", warning)
        log_unseen(self.schema, unseen_in(self.schema, encoded), log)
        starts = range(0, len(encoded[SAMPLE_ID]), size)
        batches = ({key: column[start : start + size] for key, column in encoded.items()} for start in starts)
        return [self.predictor(self._pixels(self._packer(batch))) for batch in batches]

    def _sentences(self, parts: list[GivenRows]) -> Columns:
        if not parts[0].has(TEXT):
            raise InputError(f"A language model takes rows with the column '{TEXT}'. Add it.")
        text, ids, sentences = self.recipe.data.text, self._language.ids, []
        lines = (pair for p in parts for pair in zip(p.numbers, p.column(p.table(), TEXT).to_pylist(), strict=True))
        for number, line in sorted(lines):
            if len(found := sentences_in(str(line or ""), text)) != 1:
                raise InputError(f"Row {number} holds {len(found)} sentences. Give each row one.")
            words = filter(None, [text.start, *found[0], text.end])
            sentences.append([ids.get(word, ids[text.unknown]) for word in words])
        numbers = np.arange(len(sentences)).astype(str).astype(object)
        return {SAMPLE_ID: numbers} | self._language.scored(sentences, lambda: None)


def _cells(pieces: list[Any]) -> Any:
    """Joins the batches of one column, as pandas takes it."""
    if isinstance(pieces[0], pa.Array):
        return pa.concat_arrays(pieces).to_pylist()
    column = np.concatenate(pieces)
    return list(column) if column.ndim > 1 else column
