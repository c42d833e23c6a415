"""Reads and writes YAML, within limits on its size and with errors that name the line."""

import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from trainshed.config.bare_words import DECIMAL_COMMA, BareWord
from trainshed.errors import InputError
from trainshed.system.text_encoding import decode_file

MAX_YAML_BYTES = 4 * 2**20
MAX_YAML_DEPTH = 50
MAX_YAML_VALUES = 200_000


class _Loader(yaml.SafeLoader):
    def scan_to_next_token(self) -> None:
        """Skips tabs between a key and its value, which YAML allows and PyYAML does not."""
        super().scan_to_next_token()
        while self.peek() == "\t" and self.buffer[self.pointer - self.column : self.pointer].strip():
            while self.peek() in " \t":
                self.forward()
            super().scan_to_next_token()

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        for (name, value), (key, rest) in pairwise(node.value if node.flow_style else ()):
            typed = f"{value.value},{key.value}"
            if key.start_mark.index == value.end_mark.index + 1 and not rest.value and DECIMAL_COMMA.fullmatch(typed):
                problem = f"'{name.value}' is {typed}, and a comma there ends the value. Numbers take a decimal point"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=value.start_mark)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            value = super().construct_object(node, deep)
        except (ValueError, LookupError, TypeError):
            problem = f"{node.value!r:.60} is no {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None
        if not isinstance(value, int | float) or node.value == str(value).lower():
            return value
        word = BareWord(node.value)
        word.value = value
        return word


class _Dumper(yaml.SafeDumper):
    pass


# YAML 1.1 reads 1e-3 as a string. The dumper must know too, to quote strings of that shape.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
    )
# A folder named 2026-12-25 is a path, not a date.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def parse_yaml(text: str, origin: str) -> Any:
    """A number or a boolean that is not spelt as usual comes back as a `BareWord`, for `Settings` to read."""
    loader = _open_loader(text, origin)
    try:
        node = loader.get_single_node()
        if node is None:
            return None
        _check_size(node, origin, len(text))
        return loader.construct_document(node)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else "Correct the YAML."
        raise InputError(f"{origin}{line}: {error.problem}. {hint}") from None
    except RecursionError:
        raise InputError(f"{origin} nests more than {MAX_YAML_DEPTH} levels deep. Flatten it.") from None


def _open_loader(text: str, origin: str) -> _Loader:
    # PyYAML trips over a tab at the end of a line.
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    try:
        return _Loader(text)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{origin}, line {line}: YAML allows no control characters. Remove it.") from None


def _check_size(root: yaml.Node, origin: str, typed_length: int) -> None:
    """Refuses a document that is too deep or too large.

    Counts aliases as often as they are used, since a few lines of them can stand for gigabytes.
    """
    pending, visited, length = [(root, 0)], 0, 0
    while pending:
        node, depth = pending.pop()
        visited += 1
        if depth > MAX_YAML_DEPTH:
            raise RecursionError
        if visited > MAX_YAML_VALUES:
            raise InputError(f"{origin} holds more than {MAX_YAML_VALUES:,} values. Name files by a folder or a glob.")
        if isinstance(node, yaml.MappingNode):
            pending.extend((child, depth + 1) for pair in node.value for child in pair)
        elif isinstance(node, yaml.SequenceNode):
            pending.extend((child, depth + 1) for child in node.value)
        elif (length := length + len(node.value)) > typed_length + MAX_YAML_BYTES:
            raise InputError(f"The aliases in {origin} stand for more than {MAX_YAML_BYTES >> 20} MiB. Use fewer.")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_YAML_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_YAML_BYTES:
        raise InputError(f"{path} is larger than {MAX_YAML_BYTES >> 20} MiB. Check that it is the YAML file you meant.")
    document = parse_yaml(decode_file(raw, str(path)), str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} holds no settings. Write it as YAML lines of 'key: value'.")
    return document


def dump_yaml(document: Any) -> str:
    return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Parses `--set` arguments into a mapping from dotted keys to values."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(f"--set {assignment}: write KEY=VALUE, for example --set train.steps=500")
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    return overrides
