"""The recipe: what to train, and on what schedule. docs/recipes.md describes every key."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    JsonValue,
    NonNegativeFloat,
    PositiveFloat,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from trainshed.config.data import Data
from trainshed.config.evaluate import Evaluate
from trainshed.config.keras_callbacks import Callbacks
from trainshed.config.metric_names import MODES, Mode, guessed_mode
from trainshed.config.metrics import ClassWeight, Function, Metric, Metrics, Named
from trainshed.config.script import Arguments, honoured_part, unhonoured_keys, unhonoured_options
from trainshed.config.settings import Settings
from trainshed.config.sweep import Sweep
from trainshed.config.values import Count, HeightWidth, Names, Positive, ScalarText

MOST_STEPS = 10**9
DEFAULT_HOLDOUT = 0.1
# Where the recipe has no such key, the builder's `compile()` decides. So a copy of the recipe must not gain them.
LEFT_TO_COMPILE = ("optimizer", "learning_rate")
# Likewise, the default model decides these from the data.
LEFT_TO_THE_RULE = ("batch_size", "embedding_update")

Color = Literal["auto", "auto_bgr", "grey", "rgb", "bgr"]


class Transform(Settings):
    color: Color = "auto"
    resize: HeightWidth | None = None
    mean: Literal["pixel", "channel"] | tuple[float, ...] | None = None
    scale: float = 1.0
    crop: HeightWidth | None = None
    mirror: bool = False


class Model(Settings):
    builder: str | None = None
    args: dict[str, JsonValue] = Field(default_factory=dict)
    folder: str | None = None
    files: dict[str, str] = Field(default_factory=dict)
    from_logits: bool | None = None
    version: Literal[1, 2] | None = None
    """Which default model to build. A run keeps the one that it, or the model that it starts from, began with."""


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
    epochs: PositiveFloat | None = None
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
    jit: bool | Literal["auto"] = "auto"
    embedding_update: Literal["all", "rows"] = "all"
    log_every: Positive = 100
    validate_every: Positive | None = None
    validation_batches: Positive | None = None
    patience: Positive | None = None
    monitor: str = "loss"
    init_from: str | None = None
    loss: Function | dict[ScalarText, Function] | None = None
    class_weight: ClassWeight | dict[ScalarText, ClassWeight] | None = None
    metrics: Metrics = ()
    sampled_softmax: Positive | None = None
    callbacks: Callbacks = ()
    script: Annotated[str, Field(min_length=1)] | None = None
    args: Arguments = ()

    @property
    def last_step(self) -> int:
        """For a recipe that has been through `data.loader.epochs.in_steps`, as a worker's has."""
        assert self.steps is not None
        return self.steps

    def metric_of(self, score: str) -> Metric | None:
        """Returns the entry of `metrics` that gives a score."""
        label, _, name = score.rpartition("/")
        own = (each for each in self.metrics if each.result_name == name and (not label or each.label in (None, label)))
        return next(own, None)

    def mode_of(self, score: str) -> Mode:
        """Returns whether a score is better low or high. `plan` makes sure that a metric of the user's says so."""
        if metric := self.metric_of(score):
            return metric.mode or MODES[metric.name]
        return guessed_mode(score.rpartition("/")[2])

    def loss_of(self, label: str) -> Named | None:
        return self.loss.get(label) if isinstance(self.loss, dict) else self.loss

    @property
    def class_weights_by_label(self) -> dict[str, Any] | None:
        given = self.class_weight
        return given if isinstance(given, dict) and any(not isinstance(v, float) for v in given.values()) else None

    def class_weight_of(self, label: str) -> Any:
        """Returns `balanced`, a mapping from classes to weights, or None."""
        by_label = self.class_weights_by_label
        return by_label.get(label) if by_label else self.class_weight

    def says(self, key: str) -> bool:
        return key in self.model_fields_set

    @model_serializer(mode="wrap")
    def _without_what_is_left_to_compile(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        unsaid = [key for key in LEFT_TO_COMPILE if not self.says(key)] + ([] if self.script else ["script", "args"])
        return {key: value for key, value in serialize(self).items() if key not in unsaid}

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if self.script:
            return self
        if self.args:
            raise ValueError("'args' are for a script. Set train.script or, for a builder, move them to model.args.")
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
    compression: Literal["float16", "bfloat16"] | None = None
    shared_memory: bool = True


class Snapshots(Settings):
    every_steps: Positive | None = None
    every_minutes: PositiveFloat | None = 5.0
    keep: Positive = 3


class Recovery(Settings):
    restarts: Count = 3
    startup_seconds: PositiveFloat = 300.0
    stall_seconds: PositiveFloat = 300.0
    allow_changed_code: bool = False


class Features(Settings):
    layers: Names
    label: str | None = "label"
    format: Literal["json", "parquet"] = "json"


class Gate(Settings):
    metric: str = "loss"
    split: Literal["test", "validation"] | None = None
    threshold: float | None = None
    beat_latest: bool = False
    beat_baseline: bool = False
    mode: Mode | None = None
    """Whether the score is better low or high, where its name does not say."""
    slice: ScalarText | Annotated[dict[ScalarText, ScalarText], Field(min_length=1, max_length=1)] | None = None
    """A column, or one of its values. The `threshold` then holds for each of its values, or for that one."""

    @model_validator(mode="after")
    def _has_a_threshold_for_its_slice(self) -> Self:
        if self.slice is not None and self.threshold is None:
            raise ValueError("a slice is held to the gate's 'threshold'. Add one.")
        return self

    @property
    def sliced(self) -> tuple[str, str | None] | None:
        """The column that `slice` names, and its value if it names one."""
        if isinstance(self.slice, dict):
            return next(iter(self.slice.items()))
        return None if self.slice is None else (self.slice, None)

    @property
    def judges(self) -> bool:
        """False for `gate: {}`, which lets every model become the latest."""
        return self.threshold is not None or self.beat_latest or self.beat_baseline


class Mlflow(Settings):
    experiment: str | None = None
    log_model: bool = True
    register_as: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _has_a_model_to_register(self) -> Self:
        if self.register_as and not self.log_model:
            raise ValueError("only a model that is logged can be registered. Remove 'log_model'.")
        return self


class Export(Settings):
    onnx: bool = False


class Schedule(Settings):
    cron: str | None = None
    assets: tuple[str, ...] = ()
    """URIs of Airflow Assets. A run starts once all of them have been updated."""
    target: str = "local"
    workers: Annotated[int, Field(ge=1, strict=True)] | None = None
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
    data: Data = Field(default_factory=lambda: Data.model_construct(train=()))
    """Only a script's recipe may leave it out. It then has no splits."""
    transform: Transform = Transform()
    model: Model = Model()
    train: Train = Train()
    evaluate: Evaluate = Evaluate()
    sync: Sync = Sync()
    snapshots: Snapshots = Snapshots()
    recovery: Recovery = Recovery()
    features: Features | None = None
    sweep: Sweep | None = None
    gate: Gate | None = None
    mlflow: Mlflow | None = None
    export: Export = Export()
    schedule: Schedule = Schedule()
    requirements: tuple[str, ...] = ()

    @property
    def takes_dict(self) -> bool:
        """Whether the model gets a dict by column name. A builder without `data.inputs` gets one tensor."""
        return self.data.inputs is not None or self.model.builder is None or len(self.data.labels) > 1

    @property
    def has_default_rule(self) -> bool:
        """Whether the default model chooses its batch size, averages its weights and publishes its best step."""
        return self.model.builder is None and not self.train.script and self.model.version != 1

    @property
    def sliced_columns(self) -> tuple[str, ...]:
        """The columns that `evaluate.slices` and the gate name."""
        gated = self.gate.sliced[:1] if self.gate and self.gate.sliced else ()
        return tuple(dict.fromkeys([*(self.evaluate.slices or ()), *gated]))

    @property
    def holdout(self) -> float:
        """The share or number of training rows to validate on. Own code that has test data needs none by default."""
        data = self.data
        if data.validation or data.holdout is not None:
            return 0.0 if data.validation else data.holdout or 0.0
        needs_none = self.train.script or (data.test and self.model.builder and not self.evaluate.needs_validation)
        return 0.0 if needs_none and not data.split_by else DEFAULT_HOLDOUT

    @property
    def validates(self) -> bool:
        return bool(self.data.validation or self.holdout)

    @property
    def gated_split(self) -> str:
        """The split that the gate judges. A script's scores count as test scores."""
        return (self.gate and self.gate.split) or ("test" if self.data.test or self.train.script else "validation")

    @property
    def has_data(self) -> bool:
        return bool(self.data.train)

    @model_serializer(mode="wrap")
    def _without_what_others_decide(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        document: dict[str, Any] = serialize(self)
        for key in LEFT_TO_THE_RULE if self.has_default_rule else ():
            if not self.train.says(key):
                document.get("train", {}).pop(key, None)
        return honoured_part(document, self.has_data) if self.train.script else document

    @model_validator(mode="after")
    def _suits_what_trains(self) -> Self:
        if not self.train.script:
            if not self.has_data:
                raise ValueError("'data' is missing. Add it.")
            if self.model.builder and self.train.steps is None and self.train.epochs is None:
                raise ValueError("nothing says how long to train a model.builder. Add train.steps or train.epochs.")
            return self
        keys = [*unhonoured_keys(self, self.has_data), *["schedule.warm_start"] * self.schedule.warm_start]
        keys += ["gate.beat_baseline"] if self.gate and self.gate.beat_baseline else []
        keys += ["gate.slice"] if self.gate and self.gate.slice else []
        keys += ["mlflow.register_as"] if self.mlflow and self.mlflow.register_as else []
        keys += unhonoured_options({name: typed.options for name, typed in self.data.declared_inputs.items()})
        if keys:
            raise ValueError(
                f"train.script cannot honour {', '.join(keys)}: the script decides how it trains and when it saves. "
                f"Remove {'them' if keys[1:] else 'it'}, and give the script its settings in train.args."
            )
        return self
