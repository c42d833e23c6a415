"""What a model builder is told about the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from trainshed.errors import InputError

View = Literal["pooled", "unpooled", "pyramid"]
"""What an encoder gives: one vector, one for each token or place, or those of several sizes."""


@dataclass(frozen=True)
class Column:
    """The shape and type of one column of the data."""

    shape: tuple[int | None, ...]
    """The shape of one sample, without the batch axis. Images are height, width, channels."""
    dtype: str
    type: str = ""
    """As in the recipe, such as `number` or `text`; for a label its kind, such as `class` or `tags`."""
    size: int | None = None
    """For indices, how many there are: the rows of their embedding. For a label, the width of its output."""
    names: tuple[str, ...] | None = None
    """A label's classes in index order, if they have names."""
    first_size: int | None = None
    """Where `size` has grown since the model that this one starts from was first built, what it was then."""
    mean: float | None = None
    """For a label that is a number, its mean over the training rows."""
    std: float | None = None
    """For a label that is a number, its standard deviation over the training rows, or 1 if that is 0."""


@dataclass(frozen=True)
class DataSpec:
    """Describes the data to a model builder, the function that `model.builder` names.

    The builder is called as `build(spec, **model.args)` and returns a Keras model.

    Attributes:
        inputs: The model's inputs by column name, as it receives them. Without `data.inputs` there is one, `image`,
            `tokens` or `features`, which `input` also gives.
        extras: Further inputs that the model may take, named `COLUMN:mask`, `COLUMN:bin` and the like.
        targets: The labels by column name.
        columns: `inputs` and `targets` together.
        num_classes: The width of the first label's output: its classes, the words of the vocabulary, or 1.
        class_names: The names of the first label's classes in index order, if they have names.
        vocabulary: The words in id order, for a language model.
        labels: The classes of the first label that occur in any split.
        files: The local path of each file in the recipe's `model.files`.
        feature_names: For a table without `data.inputs`, the name of each of its `features`.
        edges: For each input of the type `number`, its smallest training value, its quantiles and its largest, all
            standardised as the input is.
        codes: For the default model, the whole numbers whose single values say more than their size.
        encoders: Has a key for each input with a pretrained encoder, which `encoder(name)` returns.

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
    extras: Mapping[str, Column] = field(default_factory=dict)
    target_names: tuple[str, ...] = ("label",)
    encoders: Mapping[str, Callable[[Column, View], Any]] = field(default_factory=dict)
    edges: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    codes: frozenset[str] = frozenset()

    def encoder(self, name: str, pooled: bool = True) -> Any:
        """Returns an input's pretrained encoder: a Keras model from that input to one vector for each row.

        It is frozen or adapted as the recipe says. Without `pooled`, it gives a vector for each token, patch or place.
        Given the name of a label `text`, it returns the generator, as a keras-hub backbone.
        """
        return self._pretrained(name, "pooled" if pooled else "unpooled")

    def pyramid(self, name: str) -> Any:
        """Returns an image's pretrained ResNet, which gives a list of features: at a quarter of its size, and less."""
        return self._pretrained(name, "pyramid")

    def _pretrained(self, name: str, view: View) -> Any:
        if name not in self.encoders:
            raise InputError(
                f"The model asks for the encoder of '{name}', and {list(self.encoders) or 'no inputs'} have one. "
                "Give that column an `encoder` in data.inputs."
            )
        return self.encoders[name](self.columns[name], view)

    @property
    def inputs(self) -> dict[str, Column]:
        return {name: column for name, column in self.columns.items() if name not in self.target_names}

    @property
    def targets(self) -> dict[str, Column]:
        return {name: self.columns[name] for name in self.target_names}

    @property
    def input_name(self) -> str:
        return next(iter(self.inputs))

    @property
    def input(self) -> Column:
        return self.columns[self.input_name]
