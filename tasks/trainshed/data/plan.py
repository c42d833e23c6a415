"""Resolves a recipe, once, into all that decides its prepared data. No later step of prepare reads the recipe."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field as Default

from trainshed.config.data import AUTO, Csv, Data, SplitBy, Table, Text, Typed
from trainshed.config.pretrained import TUNING_OPTIONS
from trainshed.config.recipe import Recipe, Transform
from trainshed.data.readers.rows import Names
from trainshed.data.shards.schema import IMAGE, LABEL
from trainshed.errors import InputError
from trainshed.store.records import Record

Kind = Literal["table", "images", "text"]
"""What a recipe's files hold. An image set is a table with the columns `id`, `image` and `label`."""

_TEXT_KEYS = ("vocab", "vocab_size", "text")
_ROW_KEYS = ("prepare", "inputs", "exclude", "id", "weight", "split_by")
_UNUSED_KEYS: dict[Kind, tuple[str, ...]] = {
    "table": (*_TEXT_KEYS, "classes", "table"),
    "images": (*_TEXT_KEYS, "csv", "features", "exclude"),
    "text": (*_ROW_KEYS, "classes", "table"),
}
_NOUNS: dict[Kind, str] = {"table": "a table", "images": "an image set", "text": "plain text"}


class DataPlan(Record):
    """How data is read, which columns it has, and how it is split and ordered. The model has no say in it."""

    kind: Kind
    order: Literal["shuffled", "source"]
    holdout: float = 0.0
    """The share or number of training rows that become the validation split."""
    split_by: SplitBy = SplitBy()
    only_scores: bool = False
    """Whether the run takes no step, and names its test data as `data.train` only because that key is needed."""
    encoding: str | None = None
    csv: Csv = Csv()
    table: Table = Table()
    prepare: str | None = None
    inputs: dict[str, Typed] = Default(default_factory=dict)
    """Empty for all the columns that have no other role."""
    labels: dict[str, Typed] = Default(default_factory=dict)
    exclude: tuple[str, ...] = ()
    id: str | None = None
    weight: str | None = None
    kept: tuple[str, ...] = ()
    """Columns that are no inputs, and that the shards hold as they are, for `evaluate.slices`."""
    image: dict[str, Any] = Default(default_factory=dict)
    """What `transform` says of the one image column, as options of its type."""
    needs_mean: bool = False
    """Whether to compute the mean image even if that means decoding all images again."""
    text: Text = Text()
    vocab_size: int | None = None

    # These stay out of the fingerprint, which covers the content of what they name.
    sources: dict[str, str] = Default(default_factory=dict, exclude=True)
    """Each split's files or query, for messages."""
    code_folder: str | None = Default(None, exclude=True)
    """Where the paths in a query's rows start."""
    transforms: bool = Default(False, exclude=True)
    """Whether the recipe has a `transform`, which needs one image column."""
    earlier_model: str | None = Default(None, exclude=True)
    """The model to start from, whose vocabularies and scales carry over, and whose rows are not scored."""
    pretrained: dict[str, dict[str, Any]] = Default(default_factory=dict, exclude=True)
    """By column, the options that its pretrained encoder decides once it has been fetched."""

    def settings(self, places: Mapping[str, str]) -> dict[str, Any]:
        """Returns the plan for the fingerprint. `places` has each pretrained encoder's copy in the store.

        A key counts only where it is not at its default, so a later release can add one and still reuse the data.
        """
        settings = self.model_dump(mode="json", exclude_defaults=True)
        for name, place in places.items():
            role, key = ("labels", "from") if name in self.labels else ("inputs", "encoder")
            settings[role][name][key] = place
        # As lists, since their order counts.
        return settings | {key: list(settings.get(key, {}).items()) for key in ("inputs", "labels")}


def plan_data(recipe: Recipe, kind: Kind, train_format: str = "") -> DataPlan:
    data = recipe.data
    shared: dict[str, Any] = {
        "kind": kind,
        # A language model carries its state from one sentence into the next.
        "order": data.order or ("source" if kind == "text" else "shuffled"),
        "holdout": recipe.holdout,
        "split_by": data.split_by or SplitBy(),
        "only_scores": recipe.train.steps == 0 and data.train == data.test,
        "encoding": data.encoding,
        "csv": data.csv,
        "sources": {split: data.source_of(split) for split in data.splits},
        "earlier_model": recipe.train.init_from,
    }
    if kind == "text":
        return DataPlan(**shared, text=data.text, vocab_size=data.vocab_size)
    inputs = {name: _as_prepared(typed) for name, typed in data.declared_inputs.items()}
    inputs = inputs or dict.fromkeys(data.features or (), AUTO)
    labels = {name: _as_prepared(typed) for name, typed in data.labels.items()}
    transform = recipe.transform
    image: dict[str, Any] = {"size": transform.resize, "color": None if transform.color == "auto" else transform.color}
    if kind == "images":
        inputs = inputs | {IMAGE: Typed(type="image")} if inputs.get(IMAGE, AUTO) == AUTO else inputs
        if (label := labels.get(LABEL, AUTO)).type in ("auto", "class") and labels.keys() <= {LABEL}:
            options = {"type": "image_class", "size": data.classes, "inferred": label == AUTO}
            labels = {LABEL: Typed.model_validate(options)}
        image = _as_in_caffe(image, data, inputs[IMAGE], train_format)
    image = {option: value for option, value in image.items() if value}
    return DataPlan(
        **shared,
        table=data.table if kind == "images" else Table(),
        prepare=data.prepare,
        inputs=inputs,
        labels=labels,
        exclude=data.exclude or (),
        id=data.id,
        weight=data.weight,
        kept=slices_to_keep(recipe),
        image=image,
        needs_mean=isinstance(transform.mean, str) and image.get("fit") != "stretch",
        code_folder=recipe.model.folder,
        transforms=transform != Transform(),
    )


def slices_to_keep(recipe: Recipe) -> tuple[str, ...]:
    """Returns the columns by which scores are sliced, and which the recipe keeps from the model."""
    data = recipe.data
    listed, others = Names([*data.declared_inputs, *(data.features or ())]), [*(data.exclude or ()), *data.labels]
    apart, lists_inputs = Names(filter(None, [*others, data.id, data.weight])), data.declared_inputs or data.features
    names = recipe.sliced_columns
    return tuple(name for name in names if (not listed.find(name) if lists_inputs else apart.find(name)))


def _as_prepared(typed: Typed) -> Typed:
    """Drops the options that matter only to training."""
    is_built_in = typed.type in ("image", "text")
    return Typed.model_validate(typed.model_dump(exclude={"augment", *TUNING_OPTIONS})) if is_built_in else typed


def _as_in_caffe(image: dict[str, Any], data: Data, typed: Typed, train_format: str) -> dict[str, Any]:
    """Adds what an image set inherits from Caffe, unless its input is declared.

    Records keep blue first, and have one size. `transform.resize` stretches the images, and does not crop them.
    """
    are_records = train_format != "images" and data.inputs is None
    color = image["color"] or ("auto_bgr" if are_records and train_format != "idx" else None)
    stretches = (image["size"] or are_records or "bgr" in (color or "")) and not typed.options.keys() & {
        "size",
        "encoder",
    }
    return image | {"color": color, "fit": "stretch" if stretches else None}


def refuse_unused_keys(recipe: Recipe, kind: Kind) -> None:
    """Refuses a key that would have no effect on this kind of data."""
    data = recipe.data
    unused = [key for key in _UNUSED_KEYS[kind] if getattr(data, key) != Data.model_fields[key].default]
    # With `any`, a table too may have a label that never varies. A Caffe net states its classes itself.
    spared = ["classes", "table"] if recipe.model.builder == "caffe" else ["classes"] * (data.classes == "any")
    keys = [f"data.{key}" for key in unused if key not in spared]
    keys += ["transform"] if kind == "text" and recipe.transform != Transform() else []
    if keys:
        advice = " For a table, name the column to predict in data.label." if kind == "text" else ""
        advice = " A table's id goes in data.id." if kind == "table" and "id" in data.table.columns else advice
        raise InputError(
            f"{keys[0]} has no effect, since data.train ({data.source_of('train')}) is read as {_NOUNS[kind]}. "
            f"Remove it.{advice}"
        )
    others = [
        name for name, typed in data.declared_inputs.items() if name != IMAGE or typed.type not in ("image", "auto")
    ]
    if kind == "images" and others and not data.prepare:
        raise InputError("An image set has the input 'image', an image, and 'label', a class. Correct data.inputs.")
