"""Finds a Java that Spark runs on, and installs one without root where there is none."""

import asyncio
import fcntl
import logging
import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from trainshed.errors import TrainshedError

# Spark 4.1 runs on these, and fails with obscure errors on older and newer ones.
SUPPORTED = range(17, 22)

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "trainshed"
    return Path(os.environ.get("TRAINSHED_CACHE") or default)


def java_environment() -> dict[str, str]:
    home = _java_home(os.environ.get("JAVA_HOME"), shutil.which("java"))
    return {"JAVA_HOME": str(home), "PATH": f"{home / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"}


@cache
def _java_home(configured: str | None, on_path: str | None) -> Path:
    if home := _first_supported(configured, on_path):
        return home
    prefix = cache_folder() / "java-17"
    prefix.mkdir(parents=True, exist_ok=True)
    with open(prefix.with_suffix(".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "installed").exists():
            _install(prefix)
            (prefix / "installed").touch()
    return prefix / "lib" / "jvm"


def find_java() -> Path | None:
    """Returns the home of a supported Java, or None. It installs nothing."""
    installed = shutil.which("java", path=cache_folder() / "java-17" / "bin")
    return _first_supported(os.environ.get("JAVA_HOME"), shutil.which("java"), installed)


def _first_supported(configured: str | None, *programs: str | None) -> Path | None:
    homes = (_home_if_supported(program) for program in (configured and f"{configured}/bin/java", *programs) if program)
    return next(filter(None, homes), None)


def _home_if_supported(program: str) -> Path | None:
    try:
        answer = subprocess.run([program, "-XshowSettings:properties", "-version"], capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    settings = dict(re.findall(r"^\s*(\S+) = (.*)$", answer.stderr.decode(errors="replace"), re.MULTILINE))
    version = settings.get("java.specification.version", "")
    return Path(settings["java.home"]) if version.isdigit() and int(version) in SUPPORTED else None


def _install(prefix: Path) -> None:
    log.info("No Java 17 to 21 was found. Installing OpenJDK 17 from conda-forge into %s", prefix)
    try:
        asyncio.run(_install_from_conda_forge(prefix))
    except Exception as error:
        raise TrainshedError(f"Java could not be installed: {error}. Install Java 17 and set JAVA_HOME.") from error


async def _install_from_conda_forge(prefix: Path) -> None:
    import rattler

    downloads = cache_folder() / "conda"
    packages = await rattler.solve(
        ["conda-forge"],
        ["openjdk 17.*"],
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, target_prefix=prefix, cache_dir=downloads, show_progress=False)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    print(java_environment()["JAVA_HOME"])
