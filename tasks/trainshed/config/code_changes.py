"""Tells which files of a model's or a loss's code differ between two attempts, other than in comments and callbacks."""

import ast
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from trainshed.config.code_refs import local_files, module_and_function, training_code
from trainshed.config.recipe import Recipe
from trainshed.config.user_code import extract_code

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_OBSERVERS = ("train.callbacks", "train.metrics")


class _Statement(NamedTuple):
    file: str
    code: str
    defines: frozenset[str]
    uses: frozenset[str]
    is_import: bool


def changed_files(before: tuple[Recipe, bytes | None], after: tuple[Recipe, bytes | None]) -> list[str]:
    """Returns the files whose training code differs between two attempts, each a recipe and its code archive."""
    named = [(key, name) for recipe, _ in (before, after) for key, name in training_code(recipe)]
    observers = {module_and_function(key, name)[1] for key, name in named if key in _OBSERVERS}
    old, new = (_what_trains(recipe, code, observers) for recipe, code in (before, after))
    return sorted(file for file in old | new if old.get(file) != new.get(file))


def _what_trains(recipe: Recipe, code: bytes | None, observers: set[str]) -> dict[str, list[str]]:
    """Returns by file all statements but those that only the observers use, as names can be looked up in many ways."""
    roots = [module_and_function(key, name) for key, name in training_code(recipe) if key not in _OBSERVERS]
    with tempfile.TemporaryDirectory() as folder:
        extract_code(code, Path(folder))
        files = {name: file for module, _ in roots for name, file in local_files(Path(folder), module).items()}
        statements = [each for name, file in files.items() for each in _statements(name, file.read_bytes())]
    watching = _reached(observers, statements)
    rest = [each for each in statements if not (each.is_import and each.defines) and not each.defines & watching]
    used = {name for each in rest for name in each.uses}
    needed = _reached(used | {function for _, function in roots}, statements)
    kept: dict[str, list[str]] = {}
    for each in (each for each in statements if each in rest or each.defines & needed):
        kept.setdefault(each.file, []).append(each.code)
    return kept


def _reached(names: Iterable[str], statements: Sequence[_Statement]) -> set[str]:
    reached = set(names)
    while more := {name for each in statements if each.defines & reached for name in each.uses} - reached:
        reached |= more
    return reached


def _statements(file: str, source: bytes) -> Iterable[_Statement]:
    module = ast.parse(source)
    for node in ast.walk(module):
        if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
            del node.body[0]
    for node in module.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                bound = {(alias.asname or alias.name).partition(".")[0]} - {"*"}
                code = f"{getattr(node, 'module', '')} {ast.dump(alias)}"
                yield _Statement(file, code, frozenset(bound), frozenset({alias.name}), True)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"):
            names = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
            stored = {each.id for each in names if isinstance(each.ctx, ast.Store)}
            is_assignment = isinstance(node, ast.Assign | ast.AnnAssign)
            defines = {node.name} if isinstance(node, _DEFINITIONS) else stored if is_assignment else set()
            attributes = {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}
            uses = {each.id for each in names} | attributes
            yield _Statement(file, ast.dump(node), frozenset(defines), frozenset(uses), False)
