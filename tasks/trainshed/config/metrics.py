"""The recipe's losses, metrics and class weights, each of which may be given for one label of several."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeFloat

from trainshed.config.metric_names import Mode
from trainshed.config.settings import Settings
from trainshed.config.values import ScalarText, as_list


class Named(Settings):
    name: str
    args: dict[str, JsonValue] = Field(default_factory=dict)


def _as_named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


Function = Annotated[Named, BeforeValidator(_as_named, str | Named)]
Functions = Annotated[tuple[Function, ...], BeforeValidator(as_list, str | tuple[Function, ...])]


class Metric(Named):
    mode: Mode | None = None
    label: str | None = None

    @property
    def is_own(self) -> bool:
        return ":" in self.name

    @property
    def result_name(self) -> str:
        """The name of its score. Keras's classes take another as an argument."""
        given = self.args.get("name") if self.name[:1].isupper() and not self.is_own else None
        return str(given or self.name.rpartition(":")[2])


def _as_metrics(value: Any) -> Any:
    if not isinstance(value, dict):
        return as_list(value)
    listed = [(label, each) for label, some in value.items() for each in (some if isinstance(some, list) else [some])]
    return [_as_named(each) | {"label": str(label)} if isinstance(each, str | dict) else each for label, each in listed]


_Metric = Annotated[Metric, BeforeValidator(_as_named, str | Metric)]
_Listed = str | tuple[_Metric, ...]
Metrics = Annotated[tuple[_Metric, ...], BeforeValidator(_as_metrics, _Listed | dict[str, _Listed])]

ClassWeight = Literal["balanced"] | dict[ScalarText, NonNegativeFloat]
