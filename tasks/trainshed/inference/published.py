"""A published model in the caller's own process: what `trainshed.api.load` returns."""

import logging
import tempfile
import unicodedata
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from trainshed.config.user_code import unpack_code
from trainshed.data.corpus.parts import split_sentences
from trainshed.data.corpus.tokenizer import tokenized
from trainshed.data.loader.packing import packed
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.notes import taking_notes
from trainshed.data.shards.prepared import trained_schema, vocabulary_in
from trainshed.data.shards.schema import SAMPLE_ID, SCHEMA, VOCABULARY, Schema
from trainshed.data.tables.given_rows import GivenRows, RowEncoder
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
    """A model with its encoders. Several threads may call `predict` at once."""

    def __init__(self, folder: Location, schema: Schema, serving: Serving) -> None:
        self.recipe, self.schema = serving.recipe, schema.for_prediction()
        self._scratch = tempfile.TemporaryDirectory(prefix="trainshed-model-")
        local = folder.local_folder(scratch := Path(self._scratch.name))
        if schema.source == "text":
            vocabulary = vocabulary_in((local / VOCABULARY).read_bytes())
            self._language = saved_language_model(local, vocabulary, self.recipe.data.text)
            return
        unpack_code((local / CODE).read_bytes() if (local / CODE).is_file() else None, scratch)
        self._encoder = RowEncoder(self.schema, self.recipe, Location(str(local)))
        self._pixels, self._predictor = CentralViews(schema), Predictor(local, schema, serving.gives_probabilities)

    @classmethod
    def of_run(cls, run: Run) -> Self:
        return cls(run.model_folder, trained_schema(run.folder), serving_of(run))

    @classmethod
    def in_folder(cls, folder: Location) -> Self:
        serving = read_record(folder / SERVING, Serving)
        assert serving is not None
        return cls(folder, Schema.model_validate_json((folder / SCHEMA).read()), serving)

    def predict(self, rows: Any) -> pd.DataFrame:
        """Scores raw values.

        Args:
            rows: A list of dicts, or a pandas DataFrame. An image is a file's bytes or its path. A language model
                takes one sentence in the column `text`.

        Returns:
            The columns that `trainshed predict` writes, in the order of the rows, and with a DataFrame's index.
        """
        given = GivenRows.of(rows, self.recipe.data.csv.missing)
        if not given.rows:
            return pd.DataFrame({SAMPLE_ID: []})
        batches = [self._sentences(given)] if self.schema.source == "text" else self._records(given)
        columns = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
        cells = {name: list(column) if column.ndim > 1 else column for name, column in columns.items()}
        return pd.DataFrame(cells, index=rows.index if isinstance(rows, pd.DataFrame) else None)

    def _records(self, rows: GivenRows) -> list[Columns]:
        with taking_notes() as notes:
            batches = self._encoder.batches(rows, self.recipe.train.scoring_batch_size or _ROWS_AT_ONCE)
        for warning in notes.warnings.values():
            log.warning("%s", warning)
        return [self._predictor(self._pixels(packed(batch, self.schema))) for batch in batches]

    def _sentences(self, rows: GivenRows) -> Columns:
        if not rows.has(TEXT):
            raise InputError(f"A language model takes rows with the column '{TEXT}'. Add it.")
        text, ids, sentences = self.recipe.data.text, self._language.ids, []
        for number, line in enumerate(rows.column(rows.table(), TEXT).to_pylist()):
            block = unicodedata.normalize("NFC", str(line or "")).encode()
            found = split_sentences(tokenized(block) if text.tokenize else block, text.lowercase).to_pylist()
            if len(found) != 1:
                raise InputError(f"Row {number} holds {len(found)} sentences. Give each row one.")
            words = filter(None, [text.start, *found[0], text.end])
            sentences.append([ids.get(word, ids[text.unknown]) for word in words])
        numbers = np.arange(len(sentences)).astype(str).astype(object)
        return {SAMPLE_ID: numbers} | self._language.scored(sentences, lambda: None)
