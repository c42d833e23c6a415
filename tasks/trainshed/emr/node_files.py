"""The files that a cluster's nodes install from: the bootstrap scripts, and this package as a wheel."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from trainshed.bundled import bundled_path
from trainshed.config.emr_profile import EmrProfile
from trainshed.config.pretrained import pretrained_columns
from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.spark.submit import DRIVER_SCRIPT
from trainshed.store import Location
from trainshed.system.wheel import package_wheel

_CHECKSUMS = "SHA256SUMS"


def _checksums(files: dict[str, bytes]) -> bytes:
    return "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in sorted(files.items())).encode()


def _digest(files: dict[str, bytes]) -> str:
    return hashlib.sha256(_checksums(files)).hexdigest()[:20]


def own_action_name(index: int) -> str:
    return f"own-action-{index + 1}"


def _own_actions(profile: EmrProfile) -> dict[str, bytes]:
    scripts = {}
    for index, action in enumerate(profile.bootstrap):
        if Location(action.path).scheme == "s3":
            continue
        try:
            scripts[own_action_name(index)] = Path(action.path).read_bytes()
        except OSError as error:
            raise InputError(
                f"Cannot read the bootstrap action {action.path}: {error.strerror}. Name a file or an s3:// object."
            ) from None
    return scripts


@dataclass(frozen=True)
class NodeFiles:
    """The files to upload for a cluster's nodes, by name."""

    files: dict[str, bytes]

    @classmethod
    def gather(cls, recipe: Recipe, profile: EmrProfile) -> "NodeFiles":
        files = {path.name: path.read_bytes() for path in bundled_path("bootstrap").iterdir() if path.is_file()}
        extras = ["train", *["pretrained"] * bool(pretrained_columns(recipe.data)), *["onnx"] * recipe.export.onnx]
        files[DRIVER_SCRIPT.name] = DRIVER_SCRIPT.read_bytes()
        files["extras.txt"] = f"{','.join(extras)}\n".encode()
        files["recipe-requirements.txt"] = "".join(
            f"{line}\n" for line in ("# From the recipe.", *recipe.requirements)
        ).encode()
        return cls(files | dict([package_wheel()]) | _own_actions(profile))

    def folder(self, store: Location) -> Location:
        """Returns the files' folder in the store.

        It is named by content, so that a later run never changes what a running cluster's new nodes install.
        """
        return store / "nodes" / _digest(self.files)

    def upload(self, store: Location) -> None:
        folder = self.folder(store)
        if not (folder / _CHECKSUMS).is_file():
            for name, data in self.files.items():
                (folder / name).write(data)
            (folder / _CHECKSUMS).write(_checksums(self.files))
