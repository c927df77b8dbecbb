"""Artifacts that Gradle or Maven has already downloaded."""

import os
import re
from pathlib import Path

from depute.trace.engines import version_key


def cached(coordinate: str) -> tuple[Path, str] | None:
    """Returns the cached file and its version. For an open version, that is the newest."""
    group, name, wanted, *_ = [*coordinate.partition("@")[0].split(":"), "", ""]
    if not all(re.fullmatch(r"\w[\w.-]{0,200}", part) for part in (group, name)):
        return None
    home = Path(os.path.expanduser("~"))
    gradle = Path(os.environ.get("GRADLE_USER_HOME") or home / ".gradle")
    places = (
        (gradle / "caches" / "modules-2" / "files-2.1" / group / name, "*/*"),
        (home.joinpath(".m2", "repository", *group.split("."), name), "*"),
    )
    found = [
        (path, version.name)
        for folder, pattern in places
        for version in folder.glob("*")
        if _fits(version.name, wanted)
        for path in sorted(version.glob(pattern))
        if path.suffix in (".aar", ".jar") and not path.stem.endswith(("-sources", "-javadoc"))
    ]
    return max(found, key=lambda f: (version_key(f[1]), f[0].suffix == ".aar"), default=None)


def _fits(version: str, wanted: str) -> bool:
    if wanted.endswith("+"):
        return version.startswith(wanted[:-1])
    return version == wanted or wanted == "" or wanted.startswith("latest.")
