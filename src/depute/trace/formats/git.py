"""Commits and tags from a checkout's git folder.

Running `git`, or opening dulwich's `Repo`, would obey the repository's settings. This reads none.
The folder may lie outside the tree, so only hashes, tags and submodules' paths are taken from it.
"""

import os
import re
from contextlib import closing, suppress
from pathlib import Path

from dulwich.index import read_index
from dulwich.object_store import DiskObjectStore, peel_sha
from dulwich.objects import S_ISGITLINK
from dulwich.refs import HEADREF, DiskRefsContainer
from dulwich.repo import read_gitfile


def head(checkout: Path) -> str | None:
    """Returns the commit that is checked out."""
    commit = _refs(checkout)[HEADREF].decode()
    return commit if re.fullmatch("[0-9a-f]{40}", commit) else None


def tags_at(checkout: Path, commit: str) -> list[str]:
    refs, tags = _refs(checkout), []
    with closing(DiskObjectStore(Path(os.fsdecode(refs.path), "objects"))) as objects:
        for name in (each for each in refs.allkeys() if each.startswith(b"refs/tags/")):
            with suppress(KeyError):  # a partial copy may lack the tag's object
                target = refs.get_peeled(name) or peel_sha(objects, refs[name])[1].id
                if target == commit.encode():
                    tags.append(name.removeprefix(b"refs/tags/").decode(errors="replace"))
    return sorted(tags)


def pinned(checkout: Path) -> dict[str, str]:
    """Returns the commit that the index records for each submodule, by its path."""
    with (_git_folder(checkout) / "index").open("rb") as file:
        links = (entry for entry in read_index(file) if S_ISGITLINK(entry.mode))
        return {entry.name.decode(errors="replace"): entry.sha.decode() for entry in links}


def _git_folder(checkout: Path) -> Path:
    """In a submodule or a linked work tree, `.git` is a file that names the folder."""
    if not (checkout / ".git").is_file():
        return checkout / ".git"
    with (checkout / ".git").open("rb") as file:
        return checkout / read_gitfile(file)


def _refs(checkout: Path) -> DiskRefsContainer:
    folder = _git_folder(checkout)
    shared = (folder / "commondir").read_text().strip() if (folder / "commondir").is_file() else ""
    return DiskRefsContainer(folder / shared, folder)
