"""What a model builder is told about the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Column:
    """The shape and type of one column of the data."""

    shape: tuple[int | None, ...]
    """The shape of one sample, without the batch axis. Images are height, width, channels."""
    dtype: str


@dataclass(frozen=True)
class DataSpec:
    """Describes the data to a model builder, the function that `model.builder` names.

    The builder is called as `build(spec, **model.args)` and returns a Keras model.

    Attributes:
        columns: The columns as the model receives them, after the transforms: `label`, and `image`, `tokens` or
            `features`. `input` is the one that is not `label`.
        num_classes: The width of the model's output: the classes, the words of the vocabulary, or 1 for regression.
        class_names: The names of the classes in label order, if they have names.
        vocabulary: The words in id order, for text.
        labels: The labels that occur in any split, for images.
        files: The local path of each file in the recipe's `model.files`.
        feature_names: For a table, the name of each of its `features`.

    Example:
        def build(spec, units=128):
            inputs = keras.Input(spec.input.shape)
            hidden = keras.layers.Dense(units, activation="relu")(keras.layers.Flatten()(inputs))
            return keras.Model(inputs, keras.layers.Dense(spec.num_classes)(hidden))
    """

    columns: Mapping[str, Column]
    num_classes: int
    class_names: tuple[str, ...] | None = None
    vocabulary: tuple[str, ...] | None = None
    labels: tuple[int, ...] = ()
    files: Mapping[str, str] = field(default_factory=dict)
    feature_names: tuple[str, ...] | None = None

    @property
    def input_name(self) -> str:
        return next(name for name in self.columns if name != "label")

    @property
    def input(self) -> Column:
        return self.columns[self.input_name]

    @property
    def is_regression(self) -> bool:
        return self.columns["label"].dtype == "float32"
