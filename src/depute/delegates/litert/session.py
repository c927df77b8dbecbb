"""One partition in an interpreter of LiteRT's, and which of its nodes the delegate took there."""

import os
from functools import partial

from depute.delegates.litert.library import litert
from depute.delegates.litert.plugin import Plugin
from depute.model import Node
from depute.runtime.delegate import Arrays, Call, Partition
from depute.runtime.foreign.bridge import Unfit, release_with
from depute.runtime.foreign.export import export


class Session:
    """With no plugin and `uses_xnnpack` off, it only shows that LiteRT can prepare the nodes."""

    def __init__(self, partition: Partition, plugin: Plugin | None, uses_xnnpack: bool) -> None:
        self.partition = partition
        # A vendor's driver and a pool of threads stay behind in the parent of a fork.
        self._process = os.getpid() if plugin or partition.num_threads > 1 else None
        resolver = "AUTO" if uses_xnnpack else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        try:
            exported = export(partition)
            self._interpreter = litert().Interpreter(
                model_content=exported.content,
                experimental_delegates=plugin and [plugin],
                num_threads=partition.num_threads,
                experimental_op_resolver_type=litert().OpResolverType[resolver],
            )
            # The interpreter has to go before the plugin does.
            release_with(self, partial(lambda own, _: own.clear(), vars(self), plugin))
            self._interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            raise Unfit(f"LiteRT cannot prepare it: {' '.join(str(error).split())}") from None
        self._indices = exported.indices
        self.taken = self._delegated()
        self._check_shapes()

    def step(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        """`partition` has the session's own nodes and tensors, perhaps in another order."""
        feeds = [(self._indices[t], x) for t, x in zip(partition.inputs, inputs, strict=True)]
        results = [(self._indices[t], y) for t, y in zip(partition.outputs, outputs, strict=True)]

        def run() -> None:
            if self._process and self._process != os.getpid():
                raise RuntimeError("what LiteRT prepared does not survive a fork")
            interpreter = self._interpreter
            for index, array in feeds:
                interpreter.set_tensor(index, array)
            interpreter.invoke()
            for index, array in results:
                array[...] = interpreter.tensor(index)()

        return run

    def _delegated(self) -> set[Node]:
        """LiteRT adds a node for each part that is delegated, which lists only its two ends."""
        nodes, indices = self.partition.nodes, self._indices
        writers = {indices[t]: node for node in nodes for t in node.outputs}
        taken: set[Node] = set()
        for part in self._interpreter._get_ops_details()[len(nodes) :]:
            given, pending = set(part["inputs"].tolist()), part["outputs"].tolist()
            while pending:
                index = pending.pop()
                if index not in given and (node := writers.get(index)) and node not in taken:
                    taken.add(node)
                    pending += [indices[tensor] for tensor in node.inputs if tensor.data is None]
        return taken

    def _check_shapes(self) -> None:
        for tensor in self.partition.outputs:
            details = self._interpreter._get_tensor_details(self._indices[tensor], 0)
            if (shape := details["shape"].tolist()) != list(tensor.shape):
                raise Unfit(f"LiteRT makes its shape {shape}, not {list(tensor.shape)}")
