"""Finds the functions that a recipe names, and packs the user's code, all without importing it."""

import ast
import hashlib
import io
import os
import secrets
import zipfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from trainshed.bundled import PACKAGE_FOLDER
from trainshed.config.recipe import Model, Recipe
from trainshed.config.secret_check import refuse_secrets_in_code
from trainshed.config.settings import suggestion
from trainshed.errors import InputError

BUILT_IN = {
    "lenet": "trainshed.models.images:lenet",
    "cifar10_quick": "trainshed.models.images:cifar10_quick",
    "caffe": "trainshed.models.caffe.model:build",
    "word_lstm": "trainshed.models.language:word_lstm",
    "word_rnn": "trainshed.models.language:word_rnn",
    "char_cnn_gru": "trainshed.models.char_cnn:char_cnn_gru",
    "mlp": "trainshed.models.tables:mlp",
}
INSTALLED_CODE = "installed:"
DEFAULT_BUILDERS = ("trainshed.models.default:plain", "trainshed.models.default:build")
"""By `model.version`."""
PICKLED_BUILDER, PICKLED_FILE = "trainshed.models.pickled:build", "builder.pickle"
"""A builder that was given as a function travels as this file of `model.files`."""


def module_and_function(key: str, name: str) -> tuple[str, str]:
    """Splits `module:function` or a built-in model's name. `key` is the recipe key that gave the name."""
    known = BUILT_IN if key == "model.builder" else {}
    module, colon, function = known.get(name, name).partition(":")
    if not colon and known:
        raise InputError(f"{key} '{name}' is unknown. {suggestion(name, known)} Or write module:function.")
    module = module.removesuffix(".py")
    if not all(part.isidentifier() for part in [*module.split("."), function]):
        raise InputError(f"{key} '{name}' is not module:function. For a file elsewhere, set model.folder.")
    return module, function


def builder_of(model: Model) -> str:
    return model.builder or DEFAULT_BUILDERS[(model.version or len(DEFAULT_BUILDERS)) - 1]


def data_modules(recipe: Recipe) -> list[tuple[str, str]]:
    """Returns each recipe key that names code for the prepare stage, with its module."""
    names = [("data.inputs", typed.type) for typed in recipe.data.declared_inputs.values() if ":" in typed.type]
    names += [("data.prepare", recipe.data.prepare)] if recipe.data.prepare else []
    return [(key, module_and_function(key, name)[0]) for key, name in names]


def training_code(recipe: Recipe) -> list[tuple[str, str]]:
    """Returns each recipe key that names code for the workers, with that name."""
    train = recipe.train
    if train.script:
        return []
    losses = list(train.loss.values()) if isinstance(train.loss, dict) else [train.loss] if train.loss else []
    names = [("model.builder", builder_of(recipe.model)), *(("train.callbacks", each.name) for each in train.callbacks)]
    for key, functions in (("train.loss", losses), ("train.metrics", train.metrics)):
        names += [(key, named.name) for named in functions if ":" in named.name]
    return names


def _modules(recipe: Recipe) -> list[tuple[str, str]]:
    return [(key, module_and_function(key, name)[0]) for key, name in training_code(recipe)] + data_modules(recipe)


def _module_file(root: Path, module: str) -> Path | None:
    path = root.joinpath(*module.split("."))
    return next((file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file()), None)


def _code_root(model: Model, module: str) -> Path | None:
    if module.partition(".")[0] == "trainshed":
        return None
    roots = [model.folder, os.getcwd(), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return next((Path(root) for root in roots if root and _module_file(Path(root), module)), None)


def _parse(file: Path) -> ast.Module:
    try:
        return ast.parse(file.read_bytes(), str(file))
    except SyntaxError as error:
        raise InputError(f"{file}, line {error.lineno}: {error.msg}. Correct the model's code.") from None


def check_code(recipe: Recipe, fresh_nodes: bool = False) -> None:
    """Checks that the workers will find the recipe's modules, and that the builder accepts `model.args`.

    With `fresh_nodes`, the nodes have only what the recipe asks for, whatever is installed here.
    """
    for packed in _files(recipe.model, [module for _, module in _modules(recipe)], _script_files(recipe)).values():
        refuse_secrets_in_code(_parse(packed), str(packed))
    for key, module in _modules(recipe):
        file = _module_file(_code_root(recipe.model, module) or PACKAGE_FOLDER.parent, module)
        if file and key == "model.builder":
            _check_arguments(recipe.model, file)
        # A package from `requirements` is installed on the nodes, and need not be here.
        elif not (file or recipe.requirements or (not fresh_nodes and find_spec(module.partition(".")[0]))):
            remedy = f"Put {module}.py beside the recipe, or list its package under `requirements`."
            raise InputError(f"{key}: the workers will have no module '{module}'. {remedy}")


def _check_arguments(model: Model, file: Path) -> None:
    _, function = module_and_function("model.builder", builder_of(model))
    for node in _parse(file).body:
        if (
            isinstance(node, ast.FunctionDef)
            and node.name == function
            and not node.args.kwarg
            and not node.decorator_list
        ):
            names = [argument.arg for argument in node.args.args[1:] + node.args.kwonlyargs]
            if unknown := sorted(model.args.keys() - names):
                advice = suggestion(unknown[0], names) if names else "Remove it."
                raise InputError(f"model.args: '{builder_of(model)}' takes no argument '{unknown[0]}'. {advice}")


def _imported_names(file: Path, package: list[str]) -> Iterator[str]:
    for node in ast.walk(_parse(file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base += [node.module] if node.module else []
            yield from (".".join([*base, alias.name]) for alias in node.names)


def local_files(root: Path, module: str) -> dict[str, Path]:
    files: dict[str, Path] = {}
    pending = [module]
    while pending:
        parts = pending.pop().split(".")
        for depth in range(1, len(parts) + 1 if parts[0] != "trainshed" else 0):
            file = _module_file(root, ".".join(parts[:depth]))
            if file and file not in files.values():
                files[file.relative_to(root).as_posix()] = file
                pending.extend(_imported_names(file, list(file.relative_to(root).parent.parts)))
    return files


def _script_files(recipe: Recipe) -> dict[str, Path]:
    """Returns `train.script` and the modules that it imports from its own folder or from `model.folder`."""
    if not recipe.train.script:
        return {}
    script = Path(recipe.train.script)
    if not script.is_file():
        raise InputError(f"train.script: {recipe.train.script} is no file on this machine. Name a Python file.")
    files = {script.name: script}
    roots = [script.resolve().parent, *([Path(recipe.model.folder)] if recipe.model.folder else [])]
    for root in roots:
        for module in {name for file in files.values() for name in _imported_names(file, [])}:
            files = local_files(root, module) | files
    return files


def pack_code(recipe: Recipe) -> bytes | None:
    """Zips the code that the recipe names and the local modules that it imports. Equal code gives equal bytes."""
    return zipped(_files(recipe.model, [module for _, module in _modules(recipe)], _script_files(recipe)))


def data_code_digest(recipe: Recipe) -> str | None:
    """Returns a hash of the code that shapes the prepared data, if there is any.

    Code that is not among the recipe's own files may change unseen, so its hash is never the same twice.
    """
    modules = [module for _, module in data_modules(recipe)]
    if not all(_code_root(recipe.model, module) for module in modules):
        return f"{INSTALLED_CODE}{secrets.token_hex(8)}"
    return hashlib.sha256(zipped(_files(recipe.model, modules)) or b"").hexdigest() if modules else None


def _files(model: Model, modules: list[str], script_files: dict[str, Path] | None = None) -> dict[str, Path]:
    files = script_files or {}
    for module in modules:
        if root := _code_root(model, module):
            files = local_files(root, module) | files
    return files


def zipped(files: dict[str, Path]) -> bytes | None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, file in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), file.read_bytes())
    return buffer.getvalue() if files else None
