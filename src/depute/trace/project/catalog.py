"""A version catalog, as the variables that a script sees, such as `libs.litert.gpu`."""

import re
from pathlib import Path
from typing import Any

from tomli import TOMLDecodeError, loads

from depute.trace.inputs.folders import Tree
from depute.trace.project.values import Maven
from depute.trace.report import Evidence


def accessor(*parts: str) -> str:
    return re.sub("[-_]", ".", ".".join(parts))


def read_catalog(tree: Tree, path: Path, name: str) -> dict[str, Any]:
    text, file = tree.text(path), tree.label(path)
    try:
        return _variables(text, file, name)
    except (TOMLDecodeError, RecursionError) as error:
        tree.problems.add(file, f"not valid TOML: {error}")
    except (AttributeError, TypeError, KeyError):
        tree.problems.add(file, "not laid out as a version catalog")
    return {}


def _variables(text: str, file: str, name: str) -> dict[str, Any]:
    catalog = loads(text)
    versions = {accessor(key): _version(v, {}) for key, v in catalog.get("versions", {}).items()}
    found: dict[str, Any] = {f"{name}.versions.{key}": value for key, value in versions.items()}
    lines, section = {}, ""
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("["):
            section = line
        elif "libraries" in section:
            lines[line.partition("=")[0].strip(" \t\"'")] = number
    for key, entry in catalog.get("libraries", {}).items():
        if isinstance(entry, dict):
            module = entry.get("module") or f"{entry['group']}:{entry['name']}"
            entry = f"{module}:{_version(entry.get('version', ''), versions)}".rstrip(":")
        evidence = Evidence(accessor(name, key), file, lines.get(key))
        found[accessor(name, key)] = Maven(str(entry), defined_at=evidence)
    for key, members in catalog.get("bundles", {}).items():
        found[accessor(name, "bundles", key)] = [found.get(accessor(name, m)) for m in members]
    return found


def _version(entry: Any, versions: dict[str, str]) -> str:
    if not isinstance(entry, dict):
        return str(entry)
    if "ref" in entry:
        return versions.get(accessor(entry["ref"]), f"${{{entry['ref']}}}")
    return str(entry.get("prefer") or entry.get("strictly") or entry.get("require") or "")
