"""Trains, tests, predicts and extracts features from Python, on the caller's own SparkSession."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import DoubleType, StringType, StructField, StructType

from trainshed.config.overrides import recipe_from
from trainshed.config.prediction import Prediction
from trainshed.config.settings import validate
from trainshed.config.target import Target
from trainshed.errors import InputError
from trainshed.launch.fork_server import fork_server_for
from trainshed.launch.local_gpus import placed
from trainshed.launch.spark_barrier import SparkLauncher
from trainshed.project.recipe_file import load_recipe
from trainshed.runs.result import FEATURES_MANIFEST, RESULT, FeaturesManifest, Result
from trainshed.runs.run import DEFAULT_STORE, Run, new_run_id, run_folder
from trainshed.spark.session import require_our_python, using_session
from trainshed.stages.context import StageContext, run_stage
from trainshed.stages.runner.direct_run import run_directly
from trainshed.stages.runner.live_objects import LiveObjects
from trainshed.stages.runner.prediction_run import run_prediction
from trainshed.stages.runner.spark_driver import STAGES
from trainshed.store import Location
from trainshed.store.lease import Lease, held_or_new
from trainshed.store.records import read_record


class Training:
    """One run of a recipe or a Caffe solver on your own SparkSession. Each method does only what is not done yet.

    Args:
        spark: A session with a slot for each worker and dynamic allocation off. Its executors need trainshed with
            the extra `train`.
        recipe: The path of a recipe or a Caffe solver, the name of a bundled recipe, or a recipe as a dict. In a dict
            and in `overrides`, a split may be a Spark or pandas DataFrame, and `model.builder` a function.
        store: The folder, `s3://` or `hdfs://` URI that holds runs and prepared data.
        workers: The number of training processes. By default 2, or on a local session one for each GPU.
        run_id: The run to create or resume. By default, a new id is generated.
        overrides: Dotted recipe keys with their values, as for `--set`.
        sources: For a Caffe solver, the paths to redirect: `--source OLD=NEW` as a mapping.

    Example:
        recipe = {"data": {"train": customers, "label": "churn", "holdout": 0.1}, "train": {"epochs": 5}}
        training = Training(spark, recipe)
        accuracy = training.train().validation["accuracy"]
        predictions = training.predict(new_customers)
    """

    def __init__(
        self,
        spark: SparkSession,
        recipe: str | Path | Mapping[str, Any],
        *,
        store: str | Path = DEFAULT_STORE,
        workers: int | None = None,
        run_id: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        sources: Mapping[str, str] | None = None,
    ) -> None:
        self._spark, self._store, self._workers = spark, Location.parse(store), workers
        self._objects = LiveObjects(spark)
        settings = self._objects.replaced(dict(overrides or {}))
        if not isinstance(recipe, Mapping):
            self._recipe = load_recipe(recipe, settings, sources)
        elif sources:
            raise InputError("A recipe that is a dict has no sources to redirect. Set its data keys instead.")
        else:
            self._recipe = recipe_from(
                {"name": "notebook"} | self._objects.replaced(dict(recipe)), settings, "the recipe"
            )
        self._recipe = self._objects.with_builder(self._recipe)
        self.run_id = run_id or new_run_id(self._recipe.name)
        self._folder = run_folder(self._store, self.run_id)
        self._result: Result | None = None

    @property
    def uri(self) -> str:
        """The run's folder."""
        return self._folder.uri

    def train(self) -> Result:
        """Trains up to the recipe's last step, scores the test data and publishes the model.

        Returns:
            The fields of the run's `result.json`.
        """
        return self._result or self._run({})

    def test(self) -> dict[str, float]:
        """Returns the mean test scores by name, with the number of `samples`. Trains first if needed."""
        scores = self.train().test
        if scores is None:
            if self._recipe.train.script:
                raise InputError("The script gave no scores. Let it write metrics.json into TRAINSHED_MODEL_DIR.")
            raise InputError("The recipe has no test data. Set data.test.")
        return scores

    def features(self, layers: Sequence[str]) -> DataFrame:
        """Extracts features from the test data. Trains first if needed.

        Args:
            layers: The names of Keras layers or Caffe blobs.

        Returns:
            A row for each test record: `SampleID`, an MLlib vector for each layer or blob, and `label`.
        """
        layers = [name for name in ([layers] if isinstance(layers, str) else layers) if name != "label"]
        self._run({"features": {"layers": layers, "label": "label", "format": "parquet"}})
        manifest = read_record(self._folder / "features" / FEATURES_MANIFEST, FeaturesManifest)
        assert manifest is not None
        files = [self._folder / "features" / file.name for file in manifest.files]
        vectors = [StructField(name, VectorUDT()) for name in layers]
        schema = StructType([StructField("SampleID", StringType()), *vectors, StructField("label", DoubleType())])
        rows = self._spark.sparkContext.parallelize(files, len(files)).flatMap(lambda file: _rows(file, layers))
        # Held by Spark, since the next call replaces the files.
        return self._spark.createDataFrame(rows, schema).localCheckpoint()

    def predict(self, rows: Any, keep: Sequence[str] = ()) -> DataFrame:
        """Scores new data with the model and its own preprocessing. Trains first if needed.

        Args:
            rows: A Spark or pandas DataFrame, or paths as in `data.test`.
            keep: Columns of the input to copy into the output.

        Returns:
            The rows that `trainshed predict` writes, in the order of the input.
        """
        if self._recipe.train.script:
            raise InputError("predict cannot use a model from train.script. Load the run's model/ in your own code.")
        self.train()
        objects = LiveObjects(self._spark)
        source = objects.replaced({"data.test": rows})["data.test"]
        with objects.registered():
            given = {"model": self.uri, "inputs": source, "format": "parquet", "keep": keep}
            asked = validate(Prediction, given, "predict")
            folder, predicted = run_prediction(asked, self._store, self._target(), self._workers, self._execute)
        files = [folder / file.name for file in predicted.files]
        schema = from_arrow_schema(_read(files[0]).schema)

        def read(numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for number in (number for batch in numbers for number in batch["id"].to_pylist()):
                yield from _read(files[number]).to_batches()

        return self._spark.range(0, len(files), 1, len(files)).mapInArrow(read, schema)

    def _target(self) -> Target:
        context = self._spark.sparkContext
        target = Target(name="session", kind="local" if str(context.master).startswith("local") else "yarn")
        has_gpus = context.getConf().get("spark.task.resource.gpu.amount") is not None
        return target.model_copy(update={"gpus": True}) if has_gpus else target

    def _execute(self, run: Run, stages: Sequence[str], lease: Lease | None = None) -> None:
        with held_or_new(run.folder, lease) as held, using_session(self._spark), fork_server_for(run, stages) as forks:
            launcher = SparkLauncher(self._spark.sparkContext, run, forks)
            for stage in stages:
                run_stage(stage, STAGES[stage], StageContext(launcher, run, held, threading.Event()))

    def _run(self, overrides: Mapping[str, Any]) -> Result:
        recipe = recipe_from(self._recipe.model_dump(mode="json"), overrides, self._recipe.name)
        require_our_python(self._spark.sparkContext)
        with self._objects.registered():
            target, workers = placed(self._target(), self._workers)
            run_directly(recipe, target, self._store, self.run_id, workers, self._execute)
        self._result = read_record(self._folder / RESULT, Result)
        assert self._result is not None
        return self._result


def _read(file: Location) -> pa.Table:
    # Through our store and not Spark's reader, which cannot open S3 without extra jars.
    return pq.read_table(pa.BufferReader(file.read()))


def _rows(file: Location, layers: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    for row in _read(file).to_pylist():
        yield (row["SampleID"], *(Vectors.dense(row[name]) for name in layers), row["label"][0])
