"""The git submodules of the repository around a project."""

import re
from pathlib import Path
from typing import NamedTuple

from depute.trace.formats import git, sandbox
from depute.trace.inputs.folders import Tree, real

_VENDOR = re.compile(
    r"(?i)(third|3rd).?party|extern(al)?s?|deps|dependencies|vendor|libs?|submodules"
)


class Submodule(NamedTuple):
    folder: Path
    repository: str  # as owner/name
    commit: str | None
    branch: str | None
    line: int

    def belongs_to(self, project: Path) -> bool:
        """Whether it is in the project or beside it, and not in another of the same repository."""
        parent = self.folder.parent
        parent = parent.parent if _VENDOR.fullmatch(parent.name) else parent
        return project.is_relative_to(parent) or parent.is_relative_to(project)


def submodules(tree: Tree) -> list[Submodule]:
    sections: list[tuple[int, dict[str, str]]] = []
    for number, line in enumerate(tree.text(tree.boundary / ".gitmodules").split("\n"), 1):
        key, _, value = (part.strip().strip('"') for part in line.partition("="))
        if key.startswith("["):
            sections.append((number, {}))
        elif sections:
            sections[-1][1][key] = value
    pinned = (sandbox.attempt(git.pinned, tree.boundary) or {}) if sections else {}
    found = []
    for number, entries in sections:
        path = entries.get("path", "").rstrip("/")
        if path and tree.reach(folder := real(tree.boundary / path)):
            url = entries.get("url", "").rstrip("/").removesuffix(".git")
            commit = sandbox.attempt(git.head, folder) or pinned.get(path)
            repository = "/".join(re.split("[/:]", url)[-2:])
            found.append(Submodule(folder, repository, commit, entries.get("branch"), number))
    return found
