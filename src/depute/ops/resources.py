"""What outlives a run: variables, hash tables and the positions of random streams."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Resources:
    """Changes are logged until `commit`, so that a run which fails can be taken back."""

    entries: dict[Hashable, Any] = field(default_factory=dict)
    # Grows when an entry is replaced. A plan that holds a variable's array then looks again.
    generation: int = 0
    replaced: dict[Hashable, Any] = field(default_factory=dict)
    overwritten: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def put(self, key: Hashable, value: Any) -> None:
        self.replaced.setdefault(key, self.entries.get(key))
        self.entries[key] = value
        self.generation += 1

    def overwrite(self, array: np.ndarray, value: np.ndarray) -> None:
        if id(array) not in self.overwritten:
            self.overwritten[id(array)] = array, array.copy()
        array[...] = value

    def assign(self, key: Hashable, value: np.ndarray) -> None:
        """In place if it can be, since plans hold the array."""
        old = self.entries.get(key)
        if isinstance(old, np.ndarray) and (old.shape, old.dtype) == (value.shape, value.dtype):
            self.overwrite(old, value)
        else:
            self.put(key, np.array(value, order="C"))

    def commit(self) -> None:
        self.replaced.clear()
        self.overwritten.clear()

    def roll_back(self) -> None:
        for array, value in self.overwritten.values():
            array[...] = value
        self.entries.update(self.replaced)  # None stands for an entry that is absent
        self.generation += bool(self.replaced)
        self.commit()


class FirstState:
    """Keeps the state that it finds first, so that no run depends on the runs before it."""

    def __init__(self) -> None:
        self._arrays: dict[Hashable, np.ndarray] | None = None

    def restore(self, resources: Resources) -> None:
        if self._arrays is None:
            entries = resources.entries.items()
            self._arrays = {k: v.copy() for k, v in entries if isinstance(v, np.ndarray)}
        for key, value in self._arrays.items():
            resources.assign(key, value)
        resources.commit()
