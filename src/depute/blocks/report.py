"""What `depute inspect --blocks` shows."""

from collections.abc import Mapping
from dataclasses import dataclass

from depute import ops
from depute.blocks import Block, activation, find_blocks
from depute.blocks.attention import GROUP, KV_HEAD, TOKEN, AttentionBlock
from depute.blocks.ffn import FfnBlock
from depute.blocks.linear import Linear
from depute.model import Model, Shape
from depute.runtime.resolve.resolver import Resolver


@dataclass(frozen=True)
class NodeSummary:
    subgraph: int
    index: int
    op: str


@dataclass(frozen=True)
class WeightSummary:
    # One matrix may have several, such as "q", "k" and "v".
    roles: list[str]
    name: str
    type: str
    shape: Shape


@dataclass(frozen=True)
class BlockSummary:
    layer: int
    parameters: int
    multiply_adds: int
    weights: list[WeightSummary]
    nodes: list[NodeSummary]


@dataclass(frozen=True)
class AttentionSummary(BlockSummary):
    heads: int
    kv_heads: int
    head_size: int
    tokens: int
    keys: int
    rotary: bool
    rotary_base: float | None
    qk_norm: bool
    soft_cap: float | None
    masked: bool


@dataclass(frozen=True)
class FfnSummary(BlockSummary):
    width: int
    inner_width: int
    activation: str
    gated: bool


@dataclass(frozen=True)
class SignatureBlocks:
    # None in a model that has no signatures.
    signature: str | None
    subgraph: int
    multiply_adds: int
    attention: list[AttentionSummary]
    ffn: list[FfnSummary]


def blocks_of(model: Model) -> list[SignatureBlocks]:
    entries: list[tuple[str | None, int]] = [(s.key, s.subgraph) for s in model.signatures]
    resolver, found = Resolver(model), []
    for key, index in entries or [(None, 0)]:
        nodes = [node for graph in resolver.resolve(index, {}).walk() for node in graph.nodes]
        blocks = find_blocks(nodes)
        attention = [_attention(model, b) for b in blocks if isinstance(b, AttentionBlock)]
        ffn = [_ffn(model, b) for b in blocks if isinstance(b, FfnBlock)]
        found.append(SignatureBlocks(key, index, sum(map(ops.cost, nodes)), attention, ffn))
    return found


def _attention(model: Model, block: AttentionBlock) -> AttentionSummary:
    core, sides = block.core, {"q": block.queries, "k": block.keys, "v": block.values}
    linears = {role: side.projections for role, side in sides.items()}
    return AttentionSummary(
        **vars(_common(model, block, linears | {"out": (block.out,) if block.out else ()})),
        heads=block.size(KV_HEAD, GROUP),
        kv_heads=block.size(KV_HEAD),
        head_size=core.queries.shape[-1],
        tokens=block.size(TOKEN),
        keys=sum(part.shape[-2] for part in core.keys),
        rotary=block.queries.is_rotated,
        rotary_base=block.queries.rotary_base,
        qk_norm=block.queries.is_normalised,
        soft_cap=core.cap,
        masked=bool(core.masks),
    )


def _ffn(model: Model, block: FfnBlock) -> FfnSummary:
    parts = {"gate": block.gate, "up": block.up, "down": block.down}
    width, inner_width = block.down.linear.shape
    return FfnSummary(
        **vars(_common(model, block, {role: (p.linear,) for role, p in parts.items() if p})),
        width=width,
        inner_width=inner_width,
        activation=activation.name_of(block.activation),
        gated=bool(block.gate),
    )


def _common(model: Model, block: Block, linears: Mapping[str, tuple[Linear, ...]]) -> BlockSummary:
    distinct = dict.fromkeys(linear for group in linears.values() for linear in group)
    return BlockSummary(
        block.layer,
        parameters=sum(linear.weights.size for linear in distinct),
        multiply_adds=sum(map(ops.cost, block.nodes)),
        weights=[
            _weight(model, linear, [role for role in linears if linear in linears[role]])
            for linear in distinct
        ],
        nodes=[NodeSummary(node.subgraph, node.index, node.op) for node in block.nodes],
    )


def _weight(model: Model, linear: Linear, roles: list[str]) -> WeightSummary:
    """The type is the file's, from before 4-bit weights were unpacked."""
    node, weights = linear.node, linear.weights
    stored = model.subgraphs[node.subgraph].nodes[node.index].inputs[node.inputs.index(weights)]
    return WeightSummary(roles, weights.name, stored.type, linear.shape)
