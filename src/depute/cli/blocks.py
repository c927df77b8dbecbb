"""`depute inspect --blocks`"""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from depute.blocks.report import (
    AttentionSummary,
    BlockSummary,
    FfnSummary,
    SignatureBlocks,
    blocks_of,
)
from depute.cli.terminal import print_json, say, table
from depute.llm import bundles
from depute.llm.bundles.bundle import DECODER

_COSTS = [">parameters", ">multiply-adds", "weights"]


def show_blocks(path: Path, as_json: bool) -> None:
    found = blocks_of(bundles.read(path).models[DECODER])
    if as_json:
        print_json({"signatures": found})
        return
    say(path.name, "bold")
    for each in found:
        say()
        title = "" if each.signature is None else f"signature {each.signature}: "
        say(
            f"{title}{_share(each, each.attention, 'attention')}, {_share(each, each.ffn, 'FFN')}",
            "bold",
        )
        columns = ["attention", ">heads", ">KV heads", ">head size", ">keys", "rotary", "also"]
        _alike(columns, each.attention, _attention)
        _alike(["FFN", ">width", ">inner width", "activation"], each.ffn, _ffn)
        _nodes(each)


def _share(whole: SignatureBlocks, blocks: Sequence[BlockSummary], kind: str) -> str:
    share = sum(block.multiply_adds for block in blocks) / (whole.multiply_adds or 1)
    counted = f"{len(blocks) or 'no'} {kind} block{'s' * (len(blocks) != 1)}"
    return f"{counted} ({share:.0%} of the multiply-adds)" if blocks else counted


def _attention(block: AttentionSummary) -> list[object]:
    rotary = f"base {block.rotary_base:,.0f}" if block.rotary_base else "yes"
    extras = {"QK norm": block.qk_norm, f"cap {block.soft_cap or 0:g}": block.soft_cap}
    also = ", ".join(name for name, has in {**extras, "no mask": not block.masked}.items() if has)
    sizes = block.heads, block.kv_heads, block.head_size, block.keys
    return [*sizes, rotary if block.rotary else "no", also]


def _ffn(block: FfnSummary) -> list[object]:
    return [block.width, block.inner_width, "gated " * block.gated + block.activation]


def _alike(
    columns: list[str], blocks: Sequence[BlockSummary], describe: Callable[[Any], list]
) -> None:
    """Prints a row for each group of identical layers, with the cost of one layer."""
    layers: dict[tuple, list[int]] = {}
    for block in blocks:
        weights = (f"{'+'.join(w.roles)} {w.shape[0]}x{w.shape[1]}" for w in block.weights)
        types = "/".join(dict.fromkeys(weight.type for weight in block.weights))
        costs = f"{block.parameters:,}", f"{block.multiply_adds:,}", f"{types} {', '.join(weights)}"
        layers.setdefault((*describe(block), *costs), []).append(block.layer)
    if blocks:
        say()
        table([*columns, *_COSTS], [(_ranges(own), *row) for row, own in layers.items()])


def _nodes(found: SignatureBlocks) -> None:
    def listed(blocks: Sequence[BlockSummary]) -> str:
        indices: dict[int, list[int]] = {}
        for node in (node for block in blocks for node in block.nodes):
            indices.setdefault(node.subgraph, []).append(node.index)
        own = _ranges(indices.pop(found.subgraph, []))
        called = f"subgraph{'s' * (len(indices) > 1)} {_ranges([*indices])}" if indices else ""
        return " and ".join(filter(None, (own, called)))

    layers = range(max(len(found.attention), len(found.ffn)))
    if layers:
        say()
        rows = [
            (i, listed(found.attention[i : i + 1]), listed(found.ffn[i : i + 1])) for i in layers
        ]
        table([">layer", "attention's nodes", "FFN's nodes"], rows)


def _ranges(numbers: Sequence[int]) -> str:
    runs = groupby(enumerate(sorted({*numbers})), lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
