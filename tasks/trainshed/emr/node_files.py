"""The files that a cluster's nodes install from: the bootstrap scripts, and this package as a wheel."""

import base64
import hashlib
import io
import re
import zipfile
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from trainshed.bundled import PACKAGE_FOLDER, bundled_path
from trainshed.config.emr_profile import EmrProfile
from trainshed.config.encoders import encoder_columns
from trainshed.config.recipe import Recipe
from trainshed.errors import InputError
from trainshed.spark.submit import DRIVER_SCRIPT
from trainshed.store import Location

_CHECKSUMS = "SHA256SUMS"


def _checksums(files: dict[str, bytes]) -> bytes:
    return "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in sorted(files.items())).encode()


def _digest(files: dict[str, bytes]) -> str:
    return hashlib.sha256(_checksums(files)).hexdigest()[:20]


def _record_line(name: str, data: bytes) -> str:
    return f"{name},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"


def package_wheel() -> tuple[str, bytes]:
    """Returns the file name and the bytes of a wheel of this package.

    It packs the files that are running, so it needs no source tree and no build tools.
    """
    files = {
        path.relative_to(PACKAGE_FOLDER.parent).as_posix(): path.read_bytes()
        for path in sorted(PACKAGE_FOLDER.rglob("*"))
        if path.is_file() and not {"__pycache__", "_bundled"} & set(path.relative_to(PACKAGE_FOLDER).parts)
    }
    installed = distribution("trainshed")
    metadata = installed.read_text("METADATA") or ""
    # pip replaces an installed package only if the version differs, so the version follows the content.
    version = f"{installed.version.partition('+')[0]}+h{_digest(files | {'METADATA': metadata.encode()})}"
    info = f"trainshed-{version}.dist-info"
    files[f"{info}/METADATA"] = re.sub(r"(?m)^Version: .*$", f"Version: {version}", metadata, count=1).encode()
    files[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nGenerator: trainshed\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{info}/RECORD"] = ("".join(_record_line(*file) for file in files.items()) + f"{info}/RECORD,,\n").encode()
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in files.items():
            # A fixed date and no compression: the same files give the same bytes on every machine.
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data)
    return f"trainshed-{version}-py3-none-any.whl", wheel.getvalue()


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
        files[DRIVER_SCRIPT.name] = DRIVER_SCRIPT.read_bytes()
        files["extras.txt"] = b"train,pretrained\n" if encoder_columns(recipe.data) else b"train\n"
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
