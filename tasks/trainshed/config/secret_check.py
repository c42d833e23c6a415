"""Refuses settings and code that hold a secret, since both are written to the store, and settings to logs."""

import ast
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from trainshed.errors import InputError

_SERVICES = "session|auth|oauth|access|refresh|bearer|api|bot|hf|hub|github|gitlab|slack|wandb|databricks"
_SECRET_NAME = re.compile(
    r"(secret([._-]?(access[._-]?)?key)?|passw(or)?d|passphrase|authorization|(api|access|private|account)[._-]?key|"
    rf"(^|[.]|^--?|({_SERVICES})[._-]?)token)$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"(?i:(https?|s3[an]?)://[^/\s]*@|://[^/\s:@]*:[^/\s]+@|[?&]((x-amz-|x-goog-)?signature|sig|(access_)?token)=|"
    r"(password|pwd|secret|(secret|account|api)[._-]?key)=\S)|"
    # As their issuers shape them.
    r"\b((AKIA|ASIA)[A-Z0-9]{16}\b|(gh[pousr]|github_pat|hf)_[A-Za-z0-9]{20}|(xox[abprs]|glpat|sk(-\w+)?)-[\w-]{20})|"
    r"hooks\.slack\.com/services/\w+/\w+/\w|-----BEGIN [A-Z ]*PRIVATE KEY|\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\."
)
# pip fills in the first kind on the node, and code the others.
_VARIABLE = re.compile(r"://(\w+:|\$?\{\w*\}:|%s:)?(\$?\{\w*\}|%s)@|=(\$?\{|%[s(])")
# A variable's name, a file, a parameter's or a secret's address, or a tokenizer's mark such as <eos>.
_STANDS_FOR_ONE = re.compile(r"[A-Z]+(_[A-Z]+)+|[/~].*|arn:.*|<.*>|\[.*\]")
_SHORTEST_IN_CODE = 6
_REMEDY = "Remove it, and give access through the nodes' role, an environment variable or a .netrc file."


def is_secret(name: str, text: str) -> bool:
    """Whether a text is a secret, by its own shape or by the name of its key, flag or variable."""
    is_named = _SECRET_NAME.search(name) and not _STANDS_FOR_ONE.fullmatch(text)
    return bool(text and (is_named or _SECRET_VALUE.search(_VARIABLE.sub("://", text))))


def _texts(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _texts(inner, f"{key}.{name}" if key else str(name))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner, key)
        # A command line, on which a flag's value is after its = or is the next word.
        for word, following in pairwise([*map(str, value), "-"]):
            flag, equals, given = word.partition("=")
            if flag.startswith("-") and (equals or not following.startswith("-")):
                yield f"{key}.{flag.lstrip('-')}", given if equals else following
    elif isinstance(value, str):
        yield key, value


def refuse_secrets(document: Any, origin: str) -> None:
    for key, text in _texts(document, ""):
        # A column may well be called `has_password`.
        is_column = key.startswith(("data.inputs.", "data.label.", "train.metrics.")) and key.count(".") == 2
        if is_secret("" if is_column else key, text):
            raise InputError(
                f"{origin}: '{key}' holds a password, a key or a signed address, which would be stored with the run. "
                + _REMEDY
            )


def _named_values(node: ast.AST) -> list[tuple[Any, Any]]:
    """Returns the names and the values that an assignment, a keyword argument or a dict pairs."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        return [(target.slice if isinstance(target, ast.Subscript) else target, node.value)]
    if isinstance(node, ast.keyword):
        return [(ast.Name(node.arg or ""), node.value)]
    return list(zip(node.keys, node.values, strict=True)) if isinstance(node, ast.Dict) else []


def refuse_secrets_in_code(module: ast.Module, file: str) -> None:
    """Refuses Python code in which a secret is spelt out. Docstrings may show the shape of one."""
    nodes = list(ast.walk(module))
    names = {value: ast.unparse(name).strip("'") for node in nodes for name, value in _named_values(node) if name}
    passed_over = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in (node for node in nodes if isinstance(node, ast.Constant) and node not in passed_over):
        name = names.get(node, "")
        if isinstance(node.value, str) and len(node.value) >= _SHORTEST_IN_CODE and is_secret(name, node.value):
            raise InputError(
                f"{file}, line {node.lineno}: {name or 'a string'} holds a password, a key or a signed address, and "
                f"this code would be stored with the run. {_REMEDY}"
            )
