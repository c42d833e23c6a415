"""Makes a model's folder an MLflow model. Its files are written without MLflow, which a cluster's nodes lack."""

import base64
import json
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from trainshed.config.recipe import Recipe
from trainshed.config.yaml_io import dump_yaml
from trainshed.data.shards.schema import SAMPLE_ID, Field, Schema
from trainshed.data.tables.roles import stated_id
from trainshed.inference.published import TEXT, PublishedModel
from trainshed.runs.result import PREDICTION
from trainshed.runs.serving import Serving
from trainshed.system.wheel import package_wheel
from trainshed.training.interfaces import Tensor

Spec = dict[str, Any]

# A category or a date may come as a number, and a list as text. MLflow would refuse those, or respell them.
_INPUT_TYPES = {"number": "double", "text": "string", "image": "binary"}
_OUTPUT_TYPES = {"float32": "float", "int64": "long", "string": "string"}
_LANGUAGE_OUTPUTS = {"tokens": "long", "log_probability": "float", "perplexity": "float"}


def _input(field: Field) -> Spec:
    return {"name": field.name, "type": _INPUT_TYPES.get(field.type, "any"), "required": False}


def _output(name: str, kind: str, is_list: bool = False) -> Spec:
    return {"name": name, "required": True} | (
        {"type": "array", "items": {"type": kind}} if is_list else {"type": kind}
    )


def _signature(schema: Schema, recipe: Recipe, outputs: Mapping[str, Tensor]) -> dict[str, str]:
    if schema.source == "text":
        taken = [{"name": TEXT, "type": "string", "required": True}]
        given = [_output(name, kind) for name, kind in _LANGUAGE_OUTPUTS.items()]
    else:
        taken = list(map(_input, schema.inputs))
        # MLflow drops the columns that a signature does not list.
        if (identifier := stated_id(recipe.data) or schema.id) and identifier not in (e.name for e in schema.inputs):
            taken.append({"name": identifier, "type": "any", "required": False})
        sets = [schema.score_name(label, PREDICTION) for label in schema.labels if label.type == "classes"]
        given = [_output(name, "string", is_list=True) for name in sets]
        given += [_output(name, _OUTPUT_TYPES[each.dtype.name], each.shape.rank > 1) for name, each in outputs.items()]
    return {"inputs": json.dumps(taken), "outputs": json.dumps([_output(SAMPLE_ID, "string"), *given])}


def save_mlflow_files(folder: Path, schema: Schema, serving: Serving, outputs: Mapping[str, Tensor]) -> None:
    """`outputs` are those of the signature `raw`."""
    name, wheel = package_wheel()
    (folder / "wheels").mkdir()
    (folder / "wheels" / name).write_bytes(wheel)
    pinned = [f"{package}=={version(package)}" for package in ("tensorflow", "keras", "tokenizers")]
    requirements = ["mlflow-skinny>=3", f"./wheels/{name}[train]", *pinned, *serving.recipe.requirements]
    python = platform.python_version()
    flavor = {"loader_module": "trainshed.api", "python_version": python}
    documents = {
        "python_env.yaml": {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]},
        "conda.yaml": {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": requirements}]},
        "MLmodel": {
            "flavors": {"python_function": flavor | {"env": {"virtualenv": "python_env.yaml", "conda": "conda.yaml"}}},
            "signature": _signature(schema, serving.recipe, outputs),
            "metadata": {"prepare": serving.recipe.data.prepare},
        },
    }
    (folder / "requirements.txt").write_text("".join(f"{line}\n" for line in requirements), encoding="utf-8")
    for file, document in documents.items():
        (folder / file).write_text(dump_yaml(document), encoding="utf-8")


class MlflowModel:
    def __init__(self, model: PublishedModel) -> None:
        self._model = model
        self._images = {each.name for each in model.schema.inputs if each.type == "image"}

    def predict(self, frame: pd.DataFrame, params: object = None) -> pd.DataFrame:
        rows = frame.to_dict("records")
        for row in rows:
            # Text is never a path here, or a request could read the server's files.
            row.update({name: base64.b64decode(row[name]) for name in self._images if isinstance(row.get(name), str)})
        return self._model.predict(rows).set_axis(frame.index)
