"""Puts what a notebook holds in memory into a recipe, which is plain text: DataFrames and a builder function."""

import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from trainshed.config.code_refs import PICKLED_BUILDER, PICKLED_FILE
from trainshed.config.data import SPLITS
from trainshed.config.overrides import recipe_from
from trainshed.config.recipe import Recipe
from trainshed.errors import InputError

# The views' names are the same for every run, so that a resumed run has the same queries.
_VIEWS_IN_USE = threading.RLock()


class LiveObjects:
    def __init__(self, spark: SparkSession) -> None:
        self._spark = spark
        self._frames: dict[str, DataFrame] = {}
        self._builder: bytes | None = None
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def replaced(self, value: Any, key: str = "") -> Any:
        """Returns a recipe's document, or its overrides, with text in place of each object."""
        if isinstance(value, Mapping):
            return {name: self.replaced(each, f"{key}.{name}".lstrip(".")) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [self.replaced(each, key) for each in value]
        if isinstance(value, Path):
            return str(value)
        if key in (f"data.{split}" for split in SPLITS) and hasattr(value, "columns"):
            view = f"trainshed_{key.removeprefix('data.')}"
            self._frames[view] = value if isinstance(value, DataFrame) else self._from_pandas(value)
            return {"sql": f"SELECT * FROM global_temp.{view}"}
        if key == "model.builder" and callable(value):
            self._builder = _pickled(value)
            return PICKLED_BUILDER
        if callable(value):
            raise InputError(f"{key} cannot be a function. Put it into a module, and write module:function.")
        return value

    def _from_pandas(self, frame: Any) -> DataFrame:
        try:
            return self._spark.createDataFrame(pa.Table.from_pandas(frame, preserve_index=False))
        except (pa.ArrowException, ValueError) as error:
            raise InputError(f"The DataFrame cannot be read: {error}. Give each column one type and name.") from None

    def with_builder(self, recipe: Recipe) -> Recipe:
        if self._builder is None or recipe.model.builder != PICKLED_BUILDER:
            return recipe
        self._folder = tempfile.TemporaryDirectory(prefix="trainshed-builder-")
        (file := Path(self._folder.name) / PICKLED_FILE).write_bytes(self._builder)
        files = recipe.model.files | {PICKLED_FILE: str(file)}
        return recipe_from(recipe.model_dump(mode="json"), {"model.files": files}, recipe.name)

    @contextmanager
    def registered(self) -> Iterator[None]:
        """Makes the DataFrames the views that the recipe's queries name."""
        with _VIEWS_IN_USE if self._frames else threading.Lock():
            try:
                for view, frame in self._frames.items():
                    frame.createOrReplaceGlobalTempView(view)
                yield
            finally:
                for view in self._frames:
                    self._spark.catalog.dropGlobalTempView(view)


def _pickled(builder: Any) -> bytes:
    """Pickles a builder. One from a module beside the notebook goes by value, since the workers lack that module."""
    module = sys.modules.get(getattr(builder, "__module__", ""))
    is_local = module is not None and "site-packages" not in (getattr(module, "__file__", None) or "site-packages")
    try:
        if is_local:
            cloudpickle.register_pickle_by_value(module)
        return bytes(cloudpickle.dumps(builder))
    except Exception as error:
        raise InputError(
            f"model.builder cannot be sent to the workers: {error}. "
            "Let it use no SparkSession, DataFrame or open file from outside."
        ) from None
    finally:
        if is_local:
            cloudpickle.unregister_pickle_by_value(module)
