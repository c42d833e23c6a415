"""Packs this package as a wheel, for a cluster's nodes and for whatever serves a model."""

import base64
import hashlib
import io
import re
import zipfile
from importlib.metadata import distribution

from trainshed.bundled import PACKAGE_FOLDER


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
    content = "".join(_record_line(*file) for file in (files | {"METADATA": metadata.encode()}).items())
    version = f"{installed.version.partition('+')[0]}+h{hashlib.sha256(content.encode()).hexdigest()[:20]}"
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
