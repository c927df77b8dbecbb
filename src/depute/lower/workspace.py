"""Assigns a view to each tensor of a partition, for back ends that manage their own memory."""

from abc import ABC, abstractmethod
from collections.abc import Container
from typing import Any, Generic, NamedTuple

from depute.lower.expression import Expr
from depute.lower.primitives import UpdateSlice
from depute.lower.strided import S
from depute.model import Tensor
from depute.ops.helpers.window import Region


class Fault(NamedTuple):
    """A kernel that finds a bad index writes `number` into the buffer `flags`, and carries on."""

    flags: Any
    number: int


class BaseWorkspace(ABC, Generic[S]):
    """A back end adds how views are allocated, and the kernels that move data between them."""

    # The tensors that have a view so far.
    stored: Container[Tensor]

    def __init__(self, flags: Any) -> None:
        self.flags = flags
        # The message for each fault's number, counting from 1.
        self.error_messages: list[str] = []
        # The tensors that are computed directly into a region of a larger one.
        self.places: dict[Tensor, tuple[Tensor, Region]] = {}

    def fault(self, message: str) -> Fault:
        self.error_messages.append(message)
        return Fault(self.flags, len(self.error_messages))

    def output(self, tensor: Tensor) -> S:
        """Returns the view to write the tensor to. The first call allocates it."""
        if tensor in self.places and tensor not in self.stored:
            whole, region = self.places[tensor]
            self.alias(tensor, self.output(whole)[region])
        elif tensor not in self.stored:
            self.allocate(tensor)
        return self.view(tensor)

    @abstractmethod
    def view(self, tensor: Tensor) -> S:
        """Returns the view of a constant, or of a tensor that has one already."""

    @abstractmethod
    def dense(self, tensor: Tensor) -> S:
        """Returns the tensor's view if it is dense, and otherwise that of a dense copy."""

    @abstractmethod
    def allocate(self, tensor: Tensor) -> None:
        """Gives the tensor a buffer of its own."""

    @abstractmethod
    def alias(self, tensor: Tensor, view: S) -> None:
        """Gives the tensor a view on another tensor's buffer."""

    @abstractmethod
    def move(self, output: Tensor, source: S, target: S) -> None:
        """Emits a copy. `output` gives the scale, if the target is quantized."""

    @abstractmethod
    def fill(self, target: S, value: Expr) -> None:
        """Emits a kernel that sets each element to a constant."""

    @abstractmethod
    def write_slice(
        self, layer: UpdateSlice, faults: dict[int, Fault], target: S, value: Expr
    ) -> None:
        """Emits a kernel that writes the layer's update into the target. `faults` is by axis."""
