"""Commits and tags from git's own files. `git` itself would obey the repository's settings."""

import re
import struct
import zlib
from pathlib import Path

from depute.trace import limits

_GITLINK = 0o160000


def head(checkout: Path) -> str | None:
    folder = _git_folder(checkout)
    value = _text(folder / "HEAD").strip()
    if value.startswith("ref: "):
        value = _refs(folder, "heads").get(value.removeprefix("ref: refs/heads/"), "")
    return value if re.fullmatch("[0-9a-f]{40}", value) else None


def tags_at(checkout: Path, commit: str) -> list[str]:
    folder = _git_folder(checkout)
    tags = _refs(folder, "tags")
    return sorted(tag for tag, at in tags.items() if commit in (at, _tagged(folder, at)))


def pinned(checkout: Path) -> dict[str, str]:
    """The commit that the index records for each submodule, by its path."""
    data, found = _bytes(_git_folder(checkout) / "index"), {}
    try:
        magic, version, count = struct.unpack_from(">4sII", data)
        at, path = 12, b""
        for _ in range(count if magic == b"DIRC" else 0):
            mode, commit, flags = struct.unpack_from(">24xI12x20sH", data, at)
            start, kept = at + 62 + 2 * bool(flags & 0x4000), b""
            if version == 4:  # a path is stored as a change to the one before it
                dropped, start = _offset(data, start)
                kept = path[: len(path) - dropped][:4096]
            end = data.index(0, start)
            path = kept + data[start:end]
            at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
            if mode == _GITLINK:
                found[path.decode(errors="replace")] = commit.hex()
    except (struct.error, ValueError, IndexError):
        pass  # the commit is then reported as unknown
    return found


def _offset(data: bytes, start: int) -> tuple[int, int]:
    value = -1
    for at in range(start, start + 5):
        value = (value + 1) << 7 | data[at] & 0x7F
        if data[at] < 0x80:
            return value, at + 1
    raise ValueError


def _git_folder(checkout: Path) -> Path:
    """A submodule or a work tree has a file that points to it. Only hashes are taken from there."""
    pointer = re.match(r"gitdir: ([^\0\r\n]+)", _text(checkout / ".git"))
    return checkout / (pointer[1] if pointer else ".git")


def _shared(folder: Path) -> Path:
    return folder / _text(folder / "commondir").strip().replace("\0", "")


def _refs(folder: Path, kind: str) -> dict[str, str]:
    folder = _shared(folder)
    pattern = rf"^(\w{{40}}) refs/{kind}/(\S+)(?:\n\^(\w{{40}}))?"
    packed = re.findall(pattern, _text(folder / "packed-refs"), re.MULTILINE)
    loose = folder / "refs" / kind
    refs = {name: peeled or at for at, name, peeled in packed}
    refs |= {p.relative_to(loose).as_posix(): _text(p).strip() for p in loose.rglob("*")}
    return {name: at for name, at in refs.items() if re.fullmatch("[0-9a-f]{40}", at)}


def _tagged(folder: Path, name: str) -> str | None:
    """The commit of an annotated tag that is not packed."""
    try:
        stored = _bytes(_shared(folder) / "objects" / name[:2] / name[2:])
        found = re.match(rb"tag \d+\0object (\w{40})", zlib.decompressobj().decompress(stored, 99))
    except zlib.error:
        return None
    return found[1].decode() if found else None


def _text(path: Path) -> str:
    return _bytes(path).decode(errors="replace")


def _bytes(path: Path) -> bytes:
    try:
        is_plain = path.is_file() and not path.is_symlink()
        return (
            path.read_bytes() if is_plain and path.stat().st_size < limits.BYTECODE_BYTES else b""
        )
    except OSError:
        return b""
