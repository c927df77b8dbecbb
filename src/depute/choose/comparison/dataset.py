"""The files to compare on, each with the class that its folder or a CSV gives it."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from depute.errors import InputError
from depute.media.labels import MAX_LABELS_BYTES
from depute.media.source import decode_text, read_file
from depute.run.feeds import within

_TABLES = ".csv", ".tsv"
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "eval"}
_CLASS_HEADING = re.compile("label|class|categor|target|truth", re.IGNORECASE)


class Example(NamedTuple):
    path: Path
    label: str | None


def examples(data: Path, notes: dict[str, None]) -> list[Example]:
    """Lists a folder, a CSV or one file. A CSV at the top of a folder names the classes in it."""
    if not data.is_dir():
        return _from_table(data) if data.suffix.lower() in _TABLES else [Example(data, None)]
    files, tables = within(data), dict[Path, list[Example]]()
    for path in sorted(path for path in data.iterdir() if path.suffix.lower() in _TABLES):
        with suppress(InputError):  # it may be about something else
            tables[path] = _from_table(path)
    if len(tables) > 1:
        names = ", ".join(path.name for path in tables)
        raise InputError(f"{data}: {names} each list its files: give one of them as --data")
    for path, listed in tables.items():
        notes[f"the classes are from {path.name}"] = None
        known = {each.path for each in listed}
        return listed + [Example(file, None) for file in files if file not in known]
    return _from_folders(data, files)


def _from_folders(root: Path, files: Sequence[Path]) -> list[Example]:
    """The class is the first level of folders at which the files differ, or else the last."""
    places = [
        [name for name in file.relative_to(root).parts[:-1] if name.lower() not in _SPLITS]
        for file in files
    ]
    depth = max(map(len, places))
    levels = (i for i in range(depth) if len({p[i] for p in places if len(p) > i}) > 1)
    level = next(levels, max(depth - 1, 0))
    pairs = zip(files, places, strict=True)
    return [Example(file, place[level] if len(place) > level else None) for file, place in pairs]


def _from_table(path: Path) -> list[Example]:
    text = decode_text(read_file(path, MAX_LABELS_BYTES)).lstrip("\ufeff")
    text, finder = re.sub(r'\A"?sep=."?\s*\n', "", text), _Finder(path.parent)
    for delimiter in ",;\t":
        rows = _rows(text, delimiter)
        columns = [*zip(*rows, strict=True)]
        found = [sum(finder.find(cell) is not None for cell in each[:200]) for each in columns]
        if len(columns) < 2 or not any(found):
            continue
        # A column of row numbers may match files such as 1.png too, but a whole name wins.
        files = max(range(len(columns)), key=lambda i: (found[i], "." in columns[i][-1]))
        has_header = not finder.find(rows[0][files]) and not Path(rows[0][files]).suffix
        others = [i for i in range(len(columns)) if i != files and any(columns[i][has_header:])]
        headed = [i for i in others if has_header and _CLASS_HEADING.search(rows[0][i])]
        if not others:
            break
        classes = (headed or [i for i in others if i > files] or others[-1:])[0]
        return [
            Example(finder.find(row[files]) or path.parent / row[files], row[classes] or None)
            for row in rows[has_header:]
            if row[files]
        ]
    raise InputError(
        f"{path}: it needs a column of files that are in its folder, and one of classes"
    )


def _rows(text: str, delimiter: str) -> list[list[str]]:
    """Returns the rows that are not blank, all of one length."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [cells for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error:
        return []
    width = max(map(len, rows), default=0)
    return [row + [""] * (width - len(row)) for row in rows]


class _Finder:
    """Finds a file by its path from a folder, or by a name that only one file in there has."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._named = folder, defaultdict[str, list[Path]](list)
        with suppress(InputError):
            for file in within(folder):
                self._named[file.name.casefold()].append(file)
                self._named[file.stem.casefold()].append(file)

    def find(self, cell: str) -> Path | None:
        path = self._folder / cell.replace("\\", "/")
        with suppress(OSError, ValueError):  # any text may be in a cell
            if path.is_file():
                return path
        is_bare = path.parent == self._folder
        matches = self._named.get(path.name.casefold(), []) if cell and is_bare else []
        return matches[0] if len(matches) == 1 else None
