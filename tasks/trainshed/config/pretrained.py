"""The options that put a pretrained encoder on a `text` or `image` column, or a generator on a `text` label."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from trainshed.config.data import Data
from trainshed.config.settings import Settings, validate
from trainshed.config.values import Positive

HUB = "hf://"
TUNING_OPTIONS = ("tune", "lora_rank", "learning_rate", "pretrained")
"""They matter only to training, so they leave the prepared data alone."""
# The usual rates for fine-tuning with Adam. LoRA's few weights start from nothing and need a higher one.
_USUAL_RATES = {"full": 5e-5, "lora": 5e-4}
_USUAL_RANK = 8


class PretrainedOptions(Settings):
    """A base class of the column types that may have an encoder."""

    encoder_source: Annotated[str, Field(min_length=1)] | None = Field(None, alias="encoder")
    """The recipe's `encoder`. That name is taken here, by the method that makes arrays of a column's values."""
    tune: Literal["full", "frozen", "lora"] = "full"
    lora_rank: Positive | None = None
    learning_rate: PositiveFloat | None = None
    pretrained: bool = True

    @property
    def source(self) -> str:
        return self.encoder_source or ""

    @property
    def rank(self) -> int:
        return self.lora_rank or _USUAL_RANK

    @property
    def own_rate(self) -> float | None:
        """None leaves it to the recipe: random weights have nothing to lose to a high rate."""
        return self.learning_rate or (_USUAL_RATES.get(self.tune) if self.pretrained else None)

    @model_validator(mode="after")
    def _all_have_an_effect(self) -> Self:
        if not self.source and (given := self.model_fields_set & set(TUNING_OPTIONS)):
            raise ValueError(f"'{min(given)}' is for a pretrained encoder. Name one in 'encoder', or remove it.")
        if self.lora_rank and self.tune != "lora":
            raise ValueError("'lora_rank' needs 'tune: lora'. Set that, or remove the rank.")
        if self.learning_rate and self.tune == "frozen":
            raise ValueError("a frozen encoder does not learn. Remove 'learning_rate', or change 'tune'.")
        return self


def is_tuning_key(key: str) -> bool:
    return key.startswith(("data.inputs.", "data.label.")) and key.split(".", 3)[3:] in ([e] for e in TUNING_OPTIONS)


def pretrained_columns(data: Data) -> dict[str, PretrainedOptions]:
    """Returns the options of each input that has an `encoder`, and of a label that is written `from` a generator."""
    roles = (("data.inputs", data.declared_inputs, "encoder"), ("data.label", data.labels, "from"))
    return {
        name: validate(
            PretrainedOptions,
            {"encoder": typed.options[source]} | {k: v for k, v in typed.options.items() if k in TUNING_OPTIONS},
            f"{role}.{name} ({typed.type})",
        )
        for role, columns, source in roles
        for name, typed in columns.items()
        if typed.type in ("text", "image") and typed.options.get(source)
    }
