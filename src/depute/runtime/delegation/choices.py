"""What `tune` chose, stored for `delegates="auto"`: a JSON file for each model, shape and machine.

A file that cannot be understood is never written over. A new one goes beside it.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

import platformdirs

from depute.files import write_atomically
from depute.model import Model, Shape
from depute.system.machine import machine

VERSION = 1
MAX_THREADS = 1024
_MAX_BYTES = 1 << 16


@dataclass(frozen=True)
class Choice:
    delegate: str
    threads: int
    # The delegate's own words for its device and driver.
    device: str | None


class Store:
    """The choices for one model. `warn` hears of each file that had to be ignored."""

    def __init__(self, model: Model, warn: Callable[[str], None]) -> None:
        self._content, self._warn = model.content, warn
        named = os.environ.get("DEPUTE_CHOICES")
        usual = platformdirs.user_data_path("depute", appauthor=False) / "choices"
        self._folder = Path(os.path.expanduser(named)) if named else usual

    def load(self, subgraph: int, shapes: Sequence[Shape]) -> Choice | None:
        if not self._files(f"{len(self._content)}-"):  # which spares hashing the model
            return None
        _, choice, messages = self._find(self._key(subgraph, shapes))
        for message in () if choice else messages:
            self._warn(message)
        return choice

    def save(self, subgraph: int, shapes: Sequence[Shape], choice: Choice) -> Path:
        key = self._key(subgraph, shapes)
        path, _, messages = self._find(key)
        for message in messages:
            self._warn(message)
        self._folder.mkdir(parents=True, exist_ok=True)
        record = {"version": VERSION, **asdict(choice), **key}
        write_atomically(path, json.dumps(record, indent=2).encode() + b"\n")
        return path

    def _key(self, subgraph: int, shapes: Sequence[Shape]) -> dict[str, object]:
        """It names the file, so a change to it is a change of format."""
        return dict(model_sha256=self._digest, subgraph=subgraph, shapes=shapes, machine=machine())

    @cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._content).hexdigest()

    def _files(self, prefix: str) -> list[Path]:
        try:
            return sorted(self._folder.glob(f"{prefix}*.json"))
        except OSError:
            return []

    def _find(self, key: Mapping[str, object]) -> tuple[Path, Choice | None, list[str]]:
        """The file that holds the choice, or else one that could."""
        stem = f"{len(self._content)}-{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}-"
        files, messages = self._files(stem), list[str]()
        for path in files:
            try:
                return path, _read(path), messages
            except (OSError, ValueError) as error:
                cause = error.strerror if isinstance(error, OSError) else error
                messages.append(f"the stored choice {path} is ignored: {cause}")
        free = (path for n in count() if (path := self._folder / f"{stem}{n}.json") not in files)
        return next(free), None, messages


def _read(path: Path) -> Choice:
    is_sane = path.is_file() and path.stat().st_size <= _MAX_BYTES
    try:
        record = json.loads(path.read_bytes()) if is_sane else None
    except (ValueError, RecursionError):
        record = None
    match record:
        case {"version": int(version)} if version > VERSION:
            raise ValueError(f"it has format {version}, from a newer depute")
        case {
            "version": 1,
            "delegate": str(name),
            "threads": int(n),
            "device": str() | None as device,
        } if 1 <= n <= MAX_THREADS:
            return Choice(name, n, device)
    raise ValueError("it is damaged")
