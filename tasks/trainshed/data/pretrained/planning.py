"""What is settled about a recipe's encoders before its data is prepared."""

from importlib.util import find_spec

from trainshed.config.pretrained import HUB, pretrained_columns
from trainshed.config.recipe import Recipe, Transform
from trainshed.config.target import Target
from trainshed.data.pretrained.column_options import pretrained_options
from trainshed.data.pretrained.stored import check_folder, keep, place_of
from trainshed.errors import InputError
from trainshed.runs.run import Run
from trainshed.store import Location
from trainshed.system.extras import missing_modules, require_extra


def check_pretrained(recipe: Recipe, target: Target) -> None:
    """Refuses what is known to fail without a store or the network."""
    columns, transform = pretrained_columns(recipe.data), recipe.transform
    if columns and target.kind == "local":
        require_extra("pretrained", "A pretrained encoder")
    # Only the first image is transformed.
    image = next((name for name, typed in recipe.data.declared_inputs.items() if typed.type == "image"), None)
    changed = {"mean": transform.mean, "scale": transform.scale != Transform().scale, "color": "bgr" in transform.color}
    if image in columns and (key := next((key for key, is_changed in changed.items() if is_changed), None)):
        raise InputError(f"The encoder of '{image}' brings its own normalisation. Remove transform.{key}.")


def places_of(recipe: Recipe) -> dict[str, str]:
    return {name: place_of(options.source) for name, options in pretrained_columns(recipe.data).items()}


def plan_pretrained(recipe: Recipe, store: Location, earlier: Run | None) -> dict[str, str]:
    """Fetches what this machine can, and returns each column's encoder, relative to the store.

    A run that has trained goes on with the very encoders that it began with. Without the hub's client, as on a managed
    Airflow, a model on the hub is left to the prepare stage.
    """
    trained = earlier if earlier and earlier.has_snapshots() else None
    places = trained.attempt.encoders if trained else places_of(recipe)
    columns = pretrained_columns((trained.recipe if trained else recipe).data)
    here = [name for name, each in columns.items() if not each.source.startswith(HUB) or find_spec("huggingface_hub")]
    for name in here:
        keep(columns[name].source, store, places[name])
    if not trained and len(here) == len(columns):
        # For its refusals, which cost no cluster yet.
        pretrained_options(recipe, {name: store / place for name, place in places.items()})
    return places


def why_out_of_reach(recipe: Recipe) -> str | None:
    """Says why the model check cannot build the encoders, which it never downloads."""
    sources = [options.source for options in pretrained_columns(recipe.data).values()]
    for source in sources:
        if Location(source).scheme:
            return f"its encoder {source} is fetched only when a run starts"
        check_folder(Location(source), f"The encoder {source}")
    return "the extra 'pretrained' is not installed here" if sources and missing_modules("pretrained") else None
