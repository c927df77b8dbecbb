"""Runs a compiled model, in the quickest way that the API level has."""

import os
import threading
import weakref
from contextlib import AbstractContextManager, ExitStack

from depute.delegates.nnapi.driver.library import Library, NnapiError
from depute.delegates.nnapi.driver.memory import Pool


class Program:
    def __init__(
        self, library: Library, owner: ExitStack, compilation: int, inputs: Pool, outputs: Pool
    ) -> None:
        """It takes over what `owner` holds, and frees that when it is closed or dropped."""
        self._library, self._compilation = library, compilation
        self._inputs, self._outputs = inputs, outputs
        self._burst = self._reusable = None
        if library.has("Burst_create"):
            self._burst = library.create(owner, "Burst_create", compilation)
        if library.has("Execution_setReusable"):
            self._reusable = self._execution(owner)
            library.call("Execution_setReusable", self._reusable, True)
        self._running, self._process = threading.RLock(), os.getpid()
        self.close = weakref.finalize(self, _free, owner.pop_all(), self._running, self._process)

    def __call__(self) -> None:
        if os.getpid() != self._process:  # it would share its pools with its parent
            raise NnapiError("a forked process cannot run what its parent prepared")
        with self._running, ExitStack() as owner:
            if not self.close.alive:
                raise NnapiError("the delegate has been closed")
            library, execution = self._library, self._reusable or self._execution(owner)
            self._inputs.fill()
            if self._burst:
                library.call("Execution_burstCompute", execution, self._burst)
            else:
                event = library.create(owner, "Execution_startCompute", execution)
                library.call("Event_wait", event)
            self._outputs.drain()

    def _execution(self, owner: ExitStack) -> int:
        execution = self._library.create(owner, "Execution_create", self._compilation)
        for side, pool in (("Input", self._inputs), ("Output", self._outputs)):
            for index, (operand, offset) in enumerate(pool.regions.items()):
                region = pool.handle, offset, operand.nbytes
                self._library.call(
                    f"Execution_set{side}FromMemory", execution, index, None, *region
                )
        return execution


def _free(owner: ExitStack, running: AbstractContextManager, process: int) -> None:
    if os.getpid() == process:
        with running:
            owner.close()
