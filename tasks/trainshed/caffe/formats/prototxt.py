"""Reads protobuf's text format, and remembers the line of every field so that errors can name it."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from google.protobuf import text_format

from trainshed.caffe.formats import schema
from trainshed.caffe.formats.layer_types import LAYER_TYPES
from trainshed.errors import InputError
from trainshed.store.location import Location
from trainshed.system.text_encoding import decode_file

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 16

_UNKNOWN_FIELD = " It may be a fork's, and decide what the net computes. Say the same with Caffe 1.0's fields."
_INSTEAD = {
    ("layers", "layer"): " Convert this 2013 spelling with Caffe's upgrade_net_proto_text.",
}

_TOKEN = re.compile(r"""\#[^\n]*|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[\w.+-]+|\n|\S""")


@dataclass
class Outline:
    """A field or block as it was written, with its line number and the fields inside it."""

    name: str
    line: int
    value: str = ""
    children: list["Outline"] = field(default_factory=list)

    def all(self, name: str) -> list["Outline"]:
        return [child for child in self.children if child.name == name]

    def value_of(self, name: str) -> str:
        return next((child.value for child in self.all(name)), "")

    def descendants(self) -> Iterator["Outline"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def line_of(self, name: str) -> int:
        """Returns the line of the nearest field of that name in this block, or else the block's own."""
        return next((node.line for node in (*self.all(name), *self.descendants()) if node.name == name), self.line)


def read_text(file: Location) -> str:
    info = file.stat()
    if info is None:
        raise InputError(f"{file} does not exist. Check the path.")
    with file.open() as stream:
        raw = stream.read(MAX_BYTES + 1)
    _check_size(len(raw), str(file))
    return decode_file(raw, str(file))


def parse(text: str, kind: str, file: str) -> tuple[schema.Message, Outline]:
    """Parses and checks prototxt. `kind` is `Solver` or `Net`, and `file` is the name for error messages."""
    _check_size(len(text), file)
    message, root = schema.new(kind), outline(text, file)
    if not root.children:
        raise InputError(f"{file} is empty. Give a Caffe {kind.lower()} in prototxt.")
    if kind != (found := kind_of(root) or kind):
        raise InputError(f"{file} is a Caffe {found.lower()}, not a {kind.lower()}. Give the {kind.lower()}'s file.")
    # Types first: "Python is not supported" helps more than "python_param is unknown".
    _check_layer_types(root, file)
    _check_fields(root, message.DESCRIPTOR, file)
    try:
        text_format.Parse(text, message)
    except text_format.ParseError as error:
        reason = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))[:200].replace("caffe.", "").rstrip(".")
        line = error.GetLine() or text.count("\n") + 1
        raise InputError(f"{file}, line {line}: {reason}. Correct the prototxt.") from None
    _check_finite(message, root, file)
    return message, root


def kind_of(root: Outline) -> str | None:
    """Returns `Solver` or `Net`, going by the top-level fields, or None if they do not tell."""
    names = {child.name for child in root.children}
    if names & {"net", "net_param", "train_net", "train_net_param", "base_lr"}:
        return "Solver"
    return "Net" if names & {"layer", "layers"} else None


def suggestion(word: str, known: Iterable[str]) -> str:
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=0.8)
    return f" Did you mean '{by_lower[close[0]]}'?" if close else ""


def outline(text: str, file: str) -> Outline:
    """Finds the fields and blocks, with their lines. Protobuf checks the rest of the syntax."""
    stack, line = [Outline("", 1)], 1
    # For each open block: the field that awaits its value, and whether that is a [list].
    awaiting: list[tuple[str, int, bool] | None] = [None]
    for match in _TOKEN.finditer(text):
        token, pending = match[0], awaiting[-1]
        if token == "\n":
            line += 1
        elif token[0] in "#:,;":
            continue
        elif token in "}>":
            if len(stack) == 1:
                raise InputError(f"{file}, line {line}: this '{token}' closes nothing. Remove it.")
            stack.pop()
            awaiting.pop()
        elif token in "[]":
            awaiting[-1] = (pending[0], pending[1], True) if pending and token == "[" else None
        elif len(token) == 1 and token not in "{<" and not re.match(r"[\w.+-]", token):
            raise InputError(
                f"{file}, line {line}: {token!r} is out of place. Remove it, or use a pair of plain quotes."
            )
        elif pending:
            name, start, listed = pending
            node = Outline(name, line if listed else start)
            stack[-1].children.append(node)
            awaiting[-1] = pending if listed else None
            if token in "{<":
                stack.append(node)
                awaiting.append(None)
                if len(stack) > MAX_DEPTH:
                    raise InputError(f"{file}, line {line}: blocks nest over {MAX_DEPTH} deep. Close the earlier ones.")
            else:
                node.value = token.strip("\"'")
        elif token[0] in "\"'" and stack[-1].children:
            stack[-1].children[-1].value += token[1:-1]
        elif token[0].isalpha() or token[0] == "_":
            awaiting[-1] = (token, line, False)
        else:
            raise InputError(f"{file}, line {line}: expected a field's name, not '{token[:40]}'. Correct the prototxt.")
    if len(stack) > 1:
        raise InputError(f"{file}, line {stack[-1].line}: '{stack[-1].name}' is never closed. Add the missing '}}'.")
    return stack[0]


def _check_size(size: int, file: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES >> 20} MiB, too large for a prototxt. Give the net or the solver.")


def _check_layer_types(root: Outline, file: str) -> None:
    refused: dict[str, str] = {}
    for node in root.descendants():
        if node.name not in ("layer", "layers"):
            continue
        known = list(LAYER_TYPES if node.name == "layer" else schema.OLD_LAYER_TYPES)
        for written in node.all("type"):
            if (kind := written.value) not in known and kind not in refused:
                refused[kind] = (
                    f"{file}, line {written.line}: layer '{node.value_of('name')}' has the type '{kind[:100]}', "
                    f"which is not supported.{suggestion(kind, known)}"
                )
    if refused:
        remedy = f"Use only these types: {', '.join(LAYER_TYPES)}."
        raise InputError("\n".join([*list(refused.values())[:20], remedy]))


def _check_fields(block: Outline, descriptor: Any, file: str) -> None:
    for node in block.children:
        known = descriptor.fields_by_name.get(node.name)
        if known is None:
            inside = f" in '{block.name}'" if block.name else ""
            remedy = suggestion(node.name, descriptor.fields_by_name) or _UNKNOWN_FIELD
            remedy = _INSTEAD.get((block.name, node.name), remedy)
            raise InputError(
                f"{file}, line {node.line}: the field '{node.name[:100]}'{inside} is not supported.{remedy}"
            )
        if known.message_type:
            _check_fields(node, known.message_type, file)


def _check_finite(message: schema.Message, block: Outline, file: str) -> None:
    for descriptor, content in message.ListFields():
        single = isinstance(content, str) or not hasattr(content, "__len__")
        for value, node in zip([content] if single else content, block.all(descriptor.name), strict=False):
            if descriptor.message_type:
                _check_finite(value, node, file)
            elif isinstance(value, float) and not math.isfinite(value):
                raise InputError(f"{file}, line {node.line}: {node.name} is {node.value}. Give a finite number.")
