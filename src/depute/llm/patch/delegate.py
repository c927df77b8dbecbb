"""The delegate that takes whole blocks, and leaves the rest of the model to the others."""

import operator
import os
import runpy
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np

from depute.blocks import Block, find_blocks
from depute.blocks.attention import AttentionBlock
from depute.errors import InputError, PrepareError, naming
from depute.llm.patch.attention import attention_step
from depute.llm.patch.calls import Filled, Function, Hook, described
from depute.llm.patch.ffn import ffn_step
from depute.lower.flow import Flow
from depute.model import Node, Tensor
from depute.runtime.delegate import Arrays, Call, Claim, Claiming, Partition
from depute.runtime.delegation.chain import Chain

_ROLES = "attention", "ffn", "watch"


class Patch(Claiming):
    """A delegate that replaces or watches a transformer's attention and feed-forward blocks.

    Args:
        attention: `attention(queries, keys, values, mask)` returns an attention block's result.
        ffn: `ffn(hidden, weights)` returns a feed-forward block's. `weights` is an `FfnWeights`.
        watch: `watch(seen)` is called with a `Seen` after each block.
        layers: The numbers of the layers to patch. The default is all.

    Raises:
        TypeError: No function is given, or an argument is of the wrong type.
    """

    name = "patch"
    runs_on_cpu = True

    def __init__(
        self,
        *,
        attention: Function | None = None,
        ffn: Function | None = None,
        watch: Function | None = None,
        layers: Iterable[int] | None = None,
    ) -> None:
        given = zip(_ROLES, (attention, ffn, watch), strict=True)
        self._functions = {role: function for role, function in given if function is not None}
        if not self._functions:
            raise TypeError("a patch needs a function: attention, ffn or watch")
        for role, function in self._functions.items():
            if not callable(function):
                raise TypeError(f"{role} is {type(function).__name__}, not a function")
        try:
            self._layers = None if layers is None else {*map(operator.index, layers)}
        except TypeError:
            raise TypeError(f"layers is a list of whole numbers, not {layers!r}") from None
        self._filled = Filled()
        self._claimed: dict[Node, Block] = {}

    @classmethod
    def from_file(cls, path: str | os.PathLike) -> "Patch":
        """Runs a Python file, and makes a patch of its `attention`, `ffn`, `watch` and `layers`.

        Raises:
            InputError: The file is missing, raises an error or defines none of the functions.
        """
        name = os.fsdecode(path)
        if not os.path.isfile(name):
            raise InputError(f"{name}: there is no such file")
        try:
            defined = runpy.run_path(name)
        except Exception as error:
            raise InputError(f"{name}: {described(error)}") from error
        with naming(name, TypeError, InputError):
            return cls(**{key: defined[key] for key in (*_ROLES, "layers") if key in defined})

    def refusal(self, node: Node) -> str | None:
        return f"{node.op}: it is in no block that is patched"

    def claims(self, nodes: Sequence[Node], kept: Collection[Tensor]) -> Iterator[Claim]:
        flow = Flow(nodes)
        for block in self._chosen(find_blocks(nodes)):
            if isinstance(block, AttentionBlock):
                core = block.core
                inner, reads, output = core.nodes, core.reads(), core.output.tensor
            else:
                inner, reads, output = block.nodes, [block.input], block.down.output
            if odd := [t.type for t in (*reads, output) if t.type not in ("FLOAT32", "BOOL")]:
                raise PrepareError(
                    f"a patch works in FLOAT32, and layer {block.layer} has {odd[0]}"
                )
            self._claimed[flow.makers[output]] = block
            yield Claim(tuple(flow.private(inner, flow.makers[output], kept)), tuple(reads))

    def prepare(self, partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
        block = self._claimed.pop(partition.nodes[-1])
        arrays = dict(zip(partition.inputs + partition.outputs, inputs + outputs, strict=True))
        offers = {"cap": block.core.cap} if isinstance(block, AttentionBlock) else {}
        hooks = {role: Hook(f, role, block.layer, **offers) for role, f in self._functions.items()}
        replacement, watch = hooks.get(block.kind), hooks.get("watch")
        if isinstance(block, AttentionBlock):
            arrays |= {
                t: np.ascontiguousarray(t.data) for t in block.core.reads() if t.data is not None
            }
            step = attention_step(block, arrays, replacement, watch, self._filled)
        else:
            step = ffn_step(block, arrays, replacement, watch, self._filled)
        if replacement and len(outputs) == 1:
            return step
        own = _on_the_cpu(partition, inputs, outputs)

        def run() -> None:
            own()
            step()

        return run

    def _chosen(self, blocks: Iterable[Block]) -> list[Block]:
        wanted = (b for b in blocks if self._functions.keys() & {b.kind, "watch"})
        return [block for block in wanted if self._layers is None or block.layer in self._layers]

    def _check(self, nodes: Sequence[Node]) -> None:
        """Raises if the patch asks for a kind of block or a layer that these nodes lack."""
        blocks = find_blocks(nodes)
        for role in self._functions:
            found = {block.layer for block in blocks if role in (block.kind, "watch")}
            if not found:
                raise PrepareError(
                    f"the patch has {role}, but no such block was found in the model"
                )
            if missing := sorted((self._layers or found) - found):
                raise PrepareError(
                    f"the patch is for layer {missing[0]}, but they go from 0 to {max(found)}"
                )


def _on_the_cpu(partition: Partition, inputs: Arrays, outputs: Arrays) -> Call:
    """Prepares the block as it would run with no patch, so that watching changes nothing."""
    with closing(Chain([], strict=True)) as chain:
        able = (each for each in chain.delegates if not any(each.refusals(partition.nodes)))
        return next(able).prepare(partition, inputs, outputs)
