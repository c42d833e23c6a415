"""Keeps what a script writes outside its two folders, which would else go with the worker's disk."""

import ast
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from trainshed.store import Location
from trainshed.worker.script.folder_state import FileState, is_temporary, listing_of

_MODELS = (".keras", ".h5", ".hdf5", ".pb", ".index", ".ckpt", ".tflite", ".onnx", ".safetensors", ".pt", ".pth")
_MODELS_OF_OTHER_LIBRARIES = (".pkl", ".joblib", ".npz", ".cbm", ".ubj")
_SHARED_BY_ALL = ("/dev", "/proc", "/sys", "/etc", "/usr", "/var/log", "/var/run", "/run")

log = logging.getLogger(__name__)


def named_places(code: Path, arguments: Sequence[str]) -> set[Path]:
    """Returns the absolute paths that the script's code or arguments spell out, two or more levels deep."""
    texts = [word.rpartition("=")[2] for word in arguments]
    for file in code.rglob("*.py"):
        with suppress(SyntaxError, ValueError):
            constants = (node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.Constant))
            texts += [node.value for node in constants if isinstance(node.value, str)]
    paths = {Path(os.path.expanduser(text)) for text in texts if text.startswith(("/", "~/")) and text.isprintable()}
    return {path for path in paths if path.parts[2:] and not any(map(path.is_relative_to, _SHARED_BY_ALL))} - {
        Path.home()
    }


class StrayFiles:
    """The files that have changed, since this was made, in the script's own folder and in some other places."""

    def __init__(self, folder: Path, places: set[Path]) -> None:
        self._folder, self._places = folder, places
        self._before = dict(self._states())

    def _states(self) -> Iterator[tuple[Path, FileState]]:
        for place in (self._folder.parent, *self._places):
            with suppress(OSError):
                states = {"": FileState.of(place)} if place.is_file() else listing_of(place)
                for name, state in states.items():
                    if not any(part.startswith((".", "__pycache__")) for part in Path(name).parts):
                        yield place / name, state

    def changed(self) -> dict[str, Path]:
        """Returns them by their path from the script's folder, or else from the root."""
        roots = (self._folder, self._folder.parent, Path("/"))
        paths = (path for path, state in self._states() if self._before.get(path) != state and path.is_file())
        return {path.relative_to(next(filter(path.is_relative_to, roots))).as_posix(): path for path in paths}

    def adopt_as_model(self, model: Path) -> None:
        """Copies them into the model's folder, if one of them is a model."""
        found = {name: path for name, path in self.changed().items() if not is_temporary(name)}
        if any(name.lower().endswith(_MODELS + _MODELS_OF_OTHER_LIBRARIES) for name in found):
            log.info("TRAINSHED_MODEL_DIR has no model, so the files that the script wrote elsewhere are its model.")
            for name, path in found.items():
                (model / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, model / name)
                self._before[path] = FileState.of(path)

    def keep(self, folder: Location, model: Path | None = None) -> None:
        """Uploads them, and the `model` folder of a script that has not finished."""
        unfinished = {f"model/{name}": model / name for name in listing_of(model)} if model else {}
        found = self.changed() | {name: path for name, path in unfinished.items() if path.is_file()}
        for name, path in found.items():
            (folder / name).upload(path)
        if found:
            log.info("The script's other files (%d) are kept in %s", len(found), folder)
