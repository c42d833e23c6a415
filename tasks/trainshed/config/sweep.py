"""A sweep's settings, and the trials that they stand for."""

import math
import random
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, model_validator

from trainshed.config.pretrained import is_tuning_key
from trainshed.config.settings import Settings

MOST_TRIALS = 1000
_SWEPT = ("seed", "train", "sync", "model.builder", "model.args")
_SWEPT_TRANSFORMS = ("transform.mean", "transform.scale", "transform.crop", "transform.mirror")
_SHARED = ("train.init_from", "train.callbacks", "train.script", "train.args")
AtLeastOne = Annotated[int, Field(ge=1, strict=True)]


class Range(Settings):
    min: int | float
    max: int | float
    count: Annotated[int, Field(ge=2, le=MOST_TRIALS)]
    log: bool = False

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.min >= self.max or (self.log and self.min <= 0):
            raise ValueError("a range needs min below max, and a log range needs min above 0. Correct it.")
        return self

    @property
    def values(self) -> list[JsonValue]:
        """The points of the range, rounded to whole numbers if both ends are whole."""
        shares = [index / (self.count - 1) for index in range(self.count)]
        low, high = self.min, self.max
        points = [low * (high / low) ** share if self.log else low + (high - low) * share for share in shares]
        whole = isinstance(low, int) and isinstance(high, int)
        return list(dict.fromkeys(round(point) if whole else float(f"{point:.6g}") for point in points))


class Sweep(Settings):
    values: Annotated[dict[str, Annotated[list[JsonValue], Field(min_length=1)] | Range], Field(min_length=1)]
    trials: Annotated[AtLeastOne, Field(le=MOST_TRIALS)] | None = None
    workers: AtLeastOne = 1
    metric: str = "loss"
    stop_weak_after: AtLeastOne | None = None

    @model_validator(mode="after")
    def _varies_training_only(self) -> Self:
        for key in (key for key in self.values if not is_tuning_key(key)):
            if key in _SHARED or not any(f"{key}.".startswith(f"{swept}.") for swept in _SWEPT + _SWEPT_TRANSFORMS):
                raise ValueError(
                    f"'{key}' cannot be swept, because trials share their data and files. "
                    f"Sweep keys of {', '.join(_SWEPT)}."
                )
        if self.trials is None and self._combinations > MOST_TRIALS:
            raise ValueError(f"the values make {self._combinations:,} trials. Set sweep.trials to draw some of them.")
        return self

    @property
    def _choices(self) -> dict[str, list[JsonValue]]:
        return {key: given.values if isinstance(given, Range) else given for key, given in self.values.items()}

    @property
    def _combinations(self) -> int:
        return math.prod(map(len, self._choices.values()))

    def settings(self, seed: int) -> list[dict[str, Any]]:
        """Returns each trial's keys and values. Raising `trials` keeps the earlier ones, so a sweep can be extended."""
        numbers = dict.fromkeys(range(self._combinations) if self.trials is None else ())
        # Only random() is promised to give the same numbers in every Python.
        rng = random.Random(seed)
        while len(numbers) < min(self.trials or 0, self._combinations):
            numbers[int(rng.random() * self._combinations)] = None
        return [self._combination(number) for number in numbers]

    def _combination(self, number: int) -> dict[str, Any]:
        chosen = {}
        for key, values in reversed(self._choices.items()):
            number, index = divmod(number, len(values))
            chosen[key] = values[index]
        return {key: chosen[key] for key in self.values}
