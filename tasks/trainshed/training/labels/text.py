"""The head of the label `text`."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from trainshed.data.columns.prompt import AS_THEY_ARE, PADDING, prompt_tokens
from trainshed.data.columns.text import compiled
from trainshed.data.loader.shard_cache import Columns
from trainshed.data.pretrained.description import TOKENIZER
from trainshed.data.shards.schema import SAMPLE_ID, Field, Schema
from trainshed.errors import InputError
from trainshed.runs.analysis import Example
from trainshed.runs.result import PREDICTION
from trainshed.training.interfaces import Array, Batch, Tensor
from trainshed.training.labels.head import (
    Head,
    Read,
    Scored,
    Values,
)
from trainshed.training.metrics.rouge import rouge_l
from trainshed.training.named_inputs import model_with_named_inputs
from trainshed.training.pretrained.decoding import continued
from trainshed.training.pretrained.generator import AnswerScores, is_generator
from trainshed.training.pretrained.hub_layout import save_for_transformers

LOG_PROBABILITY, HUGGING_FACE = "log_probability", "huggingface"
_SETTINGS = [("most_tokens", (), tf.int32), ("temperature", (), tf.float32), ("seed", (), tf.int32)]


class TextHead(Head):
    """The model gives the log-probability of each token of a row's answer. A prediction is its likeliest text."""

    reads_probabilities, has_raw = False, False
    limits = (
        f"A generator has no signature raw, since no graph holds its tokenizer. Serve {HUGGING_FACE}/, or use `load`.",
        "model.keras scores a given answer. It loads once trainshed.training.pretrained.generator is imported.",
    )

    def __init__(self, label: Field, schema: Schema, read: Read) -> None:
        super().__init__(label, schema, read)
        self._prompt = schema.inputs[0]
        self.keys = [self._prompt.key]

    @cached_property
    def _files(self) -> dict[str, str]:
        return dict(json.loads(self._read(self.label.file or "")))

    @cached_property
    def _tokenizer(self) -> Any:
        return compiled(self._files[TOKENIZER].encode())

    def network(self, model: keras.Model) -> keras.Model:
        if not is_generator(model):
            raise InputError(f"For a label of text, return spec.encoder('{self.label.name}'), changed as you like.")
        self._backbone, fitted = model, self.label.fitted

        def generate(prompt: Tensor, most_tokens: Tensor, temperature: Tensor, seed: Tensor) -> Values:
            room = fitted["most_tokens"] - tf.reduce_sum(tf.cast(prompt != PADDING, tf.int32), axis=1)
            found = continued(model, prompt, tf.minimum(room, most_tokens), fitted["end"], temperature, seed)
            return dict(zip((PREDICTION, LOG_PROBABILITY), found, strict=True))

        specs = [
            tf.TensorSpec(shape, dtype, name) for name, shape, dtype in [("prompt", (None, None), tf.int32), *_SETTINGS]
        ]
        self._generate = tf.function(generate, input_signature=specs, autograph=False)
        given = {
            each.input_name(): keras.layers.InputLayer(each.column.shape, dtype="int32", name=each.input_name())
            for each in (self._prompt, self.label)
        }
        scores = AnswerScores(model, name="answer_scores")([layer.output for layer in given.values()])
        return model_with_named_inputs(given, scores, "generator")

    def add_endpoints(self, archive: Any) -> None:
        function = tf.autograph.experimental.do_not_convert(self._generate.python_function)
        archive.add_endpoint("generate", function, list(self._generate.input_signature))

    def serve_with(self, saved: Any, wanted: Any) -> None:
        self._generate = saved.generate

    def save(self, folder: Path) -> None:
        save_for_transformers(self._backbone, self._files, self.label.fitted["end"], folder / HUGGING_FACE)

    def counted(self, batch: Batch) -> Tensor:
        return tf.cast(batch[self.label.key] != PADDING, tf.float32)

    def __call__(self, targets: Tensor, output: Tensor, probabilities: bool, batch: Batch) -> Scored:
        return {"loss": -output}, None

    def generated(self, batch: Batch) -> Values:
        settings = tf.constant(self.label.column.shape[0]), tf.constant(0.0), tf.constant(0)
        return dict(self._generate(tf.cast(batch[self._prompt.key], tf.int32), *settings))

    def _text(self, tokens: Array) -> str:
        return str(self._tokenizer.decode(tokens[(tokens != PADDING) & (tokens != self.label.fitted["end"])].tolist()))

    def finished(self, columns: Columns, batch: Columns) -> Columns:
        texts = pa.array(list(map(self._text, columns[PREDICTION])), pa.string())
        return {PREDICTION: texts, LOG_PROBABILITY: columns[LOG_PROBABILITY]}

    @property
    def finished_types(self) -> dict[str, tuple[str, bool]]:
        return {PREDICTION: ("string", False), LOG_PROBABILITY: ("float32", False)}

    def sample(self, message: str, count: int, temperature: float, seed: int, most_tokens: int) -> list[str]:
        """Returns answers to one message."""
        (tokens,) = prompt_tokens(self._tokenizer, self._prompt.fitted, [message.strip()])
        if len(tokens) >= (most := self.label.fitted["most_tokens"]):
            raise InputError(f"The prompt has {len(tokens):,} tokens, and the generator takes {most:,}. Shorten it.")
        settings = tf.constant(most_tokens), tf.constant(temperature), tf.constant(seed % 2**31)
        return list(map(self._text, self._generate(tf.constant([tokens] * count), *settings)[PREDICTION].numpy()))

    def examples(self, batch: Columns, columns: Columns) -> list[Example]:
        ends = self._tokenizer.encode_batch([self._prompt.fitted[side] for side in ("before", "after")], **AS_THEY_ARE)
        frame = [self._text(np.array(each.ids, int)) for each in ends]
        rows = zip(batch[SAMPLE_ID], batch[self._prompt.key], batch[self.label.key], columns[PREDICTION], strict=True)
        return [
            Example(
                id=name,
                given=self._text(prompt).removeprefix(frame[0]).removesuffix(frame[1]),
                truth=self._text(truth),
                prediction=self._text(text),
            )
            for name, prompt, truth, text in rows
        ]

    def sampled_scores(self, examples: Sequence[Example]) -> dict[str, float]:
        return {"rouge_l": float(np.mean([rouge_l(each.truth, each.prediction) for each in examples]))}
