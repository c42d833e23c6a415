"""The recipe: what to train, and on what schedule. docs/recipes.md describes every key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeFloat, PositiveFloat, model_validator

from trainshed.config.metric_names import MODES, Mode, guessed_mode
from trainshed.config.settings import Settings
from trainshed.config.sweep import Sweep

SPLITS = ("train", "validation", "test")
MOST_STEPS = 10**9


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number. Write one in digits.")
    return value


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _as_named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


def _as_pair(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=0)]
Positive = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Word = Annotated[str, Field(pattern=r"^\S+$")]
_Names = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1)]
Names = Annotated[_Names, BeforeValidator(_as_list, str | _Names)]
HeightWidth = Annotated[tuple[Positive, Positive], BeforeValidator(_as_pair, Positive | tuple[Positive, Positive])]
DataFormat = Literal["auto", "text", "csv", "lmdb", "idx", "images", "parquet", "sequencefile"]
Order = Literal["shuffled", "source"]
Color = Literal["auto", "auto_bgr", "grey", "rgb", "bgr"]


class Text(Settings):
    unknown: Word = "<unk>"
    start: Word | None = None
    end: Word = "<eos>"
    lowercase: bool = False
    tokenize: bool = False

    @property
    def special_tokens(self) -> list[str]:
        return [token for token in (self.unknown, self.start, self.end) if token is not None]

    @model_validator(mode="after")
    def _tokens_differ(self) -> Self:
        if len(set(self.special_tokens)) < len(self.special_tokens):
            raise ValueError("unknown, start and end must differ. Give each its own token.")
        return self


class Csv(Settings):
    column: Count | str | None = None
    header: bool = True
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None


class Table(Settings):
    columns: dict[Literal["id", "label", "data", "channels", "height", "width", "encoded"], str] = Field(
        default_factory=dict
    )
    raw_shape: tuple[Positive, Positive, Positive] | None = None


class Data(Settings):
    format: DataFormat = "auto"
    train: Names
    validation: Names | None = None
    test: Names | None = None
    holdout: NonNegativeFloat | None = None
    order: Order | None = None
    classes: Positive | Literal["any"] | None = None
    table: Table = Table()
    vocab: str | None = None
    vocab_size: Positive | None = None
    text: Text = Text()
    csv: Csv = Csv()
    label: str | None = None
    features: Names | None = None
    task: Literal["auto", "classification", "regression"] = "auto"
    cache_gib: PositiveFloat = 8.0

    @property
    def validates(self) -> bool:
        return bool(self.validation or self.holdout)

    @property
    def splits(self) -> dict[str, tuple[str, ...]]:
        return {split: sources for split in SPLITS if (sources := getattr(self, split))}

    @model_validator(mode="after")
    def _sizes_make_sense(self) -> Self:
        if self.holdout and self.holdout > 1 and not self.holdout.is_integer():
            raise ValueError(f"holdout is {self.holdout}. Give a fraction below 1 or a whole number of records.")
        if self.features and self.label in (None, *self.features):
            raise ValueError("features need a label that is not among them. Name its column in data.label.")
        specials = len(self.text.special_tokens)
        if self.vocab_size is not None and self.vocab_size <= specials:
            raise ValueError(f"vocab_size {self.vocab_size} leaves no room beside {specials} special tokens. Raise it.")
        return self


class Transform(Settings):
    color: Color = "auto"
    resize: HeightWidth | None = None
    mean: Literal["pixel", "channel"] | tuple[float, ...] | None = None
    scale: float = 1.0
    crop: HeightWidth | None = None
    mirror: bool = False


class Model(Settings):
    builder: str
    args: dict[str, JsonValue] = Field(default_factory=dict)
    folder: str | None = None
    files: dict[str, str] = Field(default_factory=dict)


class Named(Settings):
    name: str
    args: dict[str, JsonValue] = Field(default_factory=dict)


Function = Annotated[Named, BeforeValidator(_as_named, str | Named)]
Functions = Annotated[tuple[Function, ...], BeforeValidator(_as_list, str | tuple[Function, ...])]


class Metric(Named):
    mode: Mode | None = None

    @property
    def is_own(self) -> bool:
        return ":" in self.name

    @property
    def result_name(self) -> str:
        """The name of its score. Keras's classes take another as an argument."""
        given = self.args.get("name") if self.name[:1].isupper() and not self.is_own else None
        return str(given or self.name.rpartition(":")[2])


_Metric = Annotated[Metric, BeforeValidator(_as_named, str | Metric)]
Metrics = Annotated[tuple[_Metric, ...], BeforeValidator(_as_list, str | tuple[_Metric, ...])]


class Optimizer(Settings):
    name: str = "sgd"
    args: dict[str, JsonValue] = Field(default_factory=dict)


class RateSchedule(Settings):
    kind: Literal["constant", "step", "multistep", "inverse", "polynomial", "cosine"] = "constant"
    warmup: Count = 0
    gamma: PositiveFloat = 0.1
    power: PositiveFloat = 1.0
    every: Positive | None = None
    start: Count | None = None
    at: tuple[Positive, ...] | None = None
    horizon: Positive | None = None
    on_rise: Annotated[float, Field(gt=0, lt=1)] | None = None

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        needed = {"step": "every", "multistep": "at", "polynomial": "horizon", "cosine": "horizon"}.get(self.kind)
        if needed and not getattr(self, needed):
            raise ValueError(f"the '{self.kind}' schedule needs '{needed}'. Add it.")
        if self.horizon is not None and self.horizon <= self.warmup:
            raise ValueError("the horizon must lie beyond the warm-up. Raise it.")
        return self


class Train(Settings):
    steps: Annotated[Count, Field(lt=MOST_STEPS)] | None = None
    epochs: Annotated[PositiveFloat, BeforeValidator(_not_boolean)] | None = None
    batch_size: Positive = 64
    worker_batch_size: Positive | None = None
    scoring_batch_size: Positive | None = None
    sequence_length: Positive = 20
    accumulate: Positive = 1
    optimizer: Optimizer = Optimizer()
    learning_rate: NonNegativeFloat = 0.01
    lr_schedule: RateSchedule = RateSchedule()
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = None
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    log_every: Positive = 100
    validate_every: Positive | None = None
    validation_batches: Positive | None = None
    patience: Positive | None = None
    monitor: str = "loss"
    init_from: str | None = None
    loss: Function | None = None
    metrics: Metrics = ()
    sampled_softmax: Positive | None = None
    callbacks: Functions = ()

    @property
    def last_step(self) -> int:
        """For a recipe that has been through `data.loader.epochs.in_steps`, as a worker's has."""
        assert self.steps is not None
        return self.steps

    def mode_of(self, score: str) -> Mode:
        """Returns whether a score is better low or high."""
        for metric in self.metrics:
            if metric.result_name == score:
                return metric.mode or MODES.get(metric.name) or guessed_mode(score)
        return guessed_mode(score)

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.steps is None and self.epochs is None:
            raise ValueError("nothing says how long to train. Add 'steps' or 'epochs'.")
        if self.steps is not None and self.epochs is not None:
            raise ValueError("'steps' and 'epochs' both say how long to train. Remove one.")
        return self

    @model_validator(mode="after")
    def _has_one_loss(self) -> Self:
        if self.sampled_softmax and (self.loss or self.metrics):
            raise ValueError("sampled_softmax is a loss of its own, and takes no metrics. Remove one of the keys.")
        return self


class Sync(Settings):
    mode: Literal["allreduce", "average", "diloco"] = "allreduce"
    every: Positive | Literal["auto"] = 10
    optimizer_state: Literal["average", "local"] = "local"
    outer_rate: PositiveFloat = 0.7
    outer_momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    compression: Literal["bfloat16"] | None = None
    shared_memory: bool = True


class Snapshots(Settings):
    every_steps: Positive | None = None
    every_minutes: PositiveFloat | None = 5.0
    keep: Positive = 3


class Recovery(Settings):
    restarts: Count = 3
    startup_seconds: PositiveFloat = 300.0
    stall_seconds: PositiveFloat = 300.0


class Features(Settings):
    layers: Names
    label: str | None = "label"
    format: Literal["json", "parquet"] = "json"


class Gate(Settings):
    metric: str = "loss"
    split: Literal["test", "validation"] = "test"
    threshold: float | None = None
    beat_latest: bool = False


class Mlflow(Settings):
    experiment: str | None = None
    log_model: bool = True


class Schedule(Settings):
    cron: str | None = None
    assets: tuple[str, ...] = ()
    """URIs of Airflow Assets. A run starts once all of them have been updated."""
    target: str = "local"
    workers: Annotated[int, Field(ge=1, strict=True)] = 2
    store: str | None = None
    warm_start: bool = False
    """Start from the weights of the model that this recipe's DAG published last."""

    @model_validator(mode="after")
    def _has_one_trigger(self) -> Self:
        if self.cron and self.assets:
            raise ValueError("a schedule follows either 'cron' or 'assets'. Remove one of them.")
        return self


class Recipe(Settings):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]
    description: str = ""
    seed: Annotated[Count, Field(lt=2**32)] = 0
    data: Data
    transform: Transform = Transform()
    model: Model
    train: Train
    sync: Sync = Sync()
    snapshots: Snapshots = Snapshots()
    recovery: Recovery = Recovery()
    features: Features | None = None
    sweep: Sweep | None = None
    gate: Gate | None = None
    mlflow: Mlflow | None = None
    schedule: Schedule = Schedule()
    requirements: tuple[str, ...] = ()
