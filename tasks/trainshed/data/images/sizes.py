"""Applies the options of the `image` type to class folders, label lists and LMDBs."""

from collections.abc import Callable, Collection

from trainshed.config.data import Typed
from trainshed.config.recipe import Recipe, Transform
from trainshed.config.settings import validate
from trainshed.data.columns.image import Image, default_size
from trainshed.data.shards.schema import IMAGE


def with_image_options(recipe: Recipe, sampled_shapes: Callable[[], Collection[tuple[int, ...]]]) -> Transform:
    """Returns the recipe's transform with the size and colours that the images are stored in."""
    transform = recipe.transform
    if not recipe.names_inputs:
        return transform
    options = validate(Image, recipe.data.declared_inputs.get(IMAGE, Typed(type="image")).options, "data.inputs.image")
    size = options.size or transform.resize
    shapes = [] if size else sampled_shapes()
    # Images that seem to be of one size are not resized, which spares an LMDB a slower path.
    if any(shape[:2] != default_size(shapes) for shape in shapes):
        size = default_size(shapes)
    color = transform.color if options.color == "auto" else options.color
    return transform.model_copy(update={"resize": size, "color": color})
