"""Random numbers, from counter-based generators. Given a seed, they are LiteRT's."""

import secrets

import numpy as np

from depute.model import Node, Shape, Tensor
from depute.ops.helpers.checks import INDICES, integers, require, require_rank, require_type
from depute.ops.registry import operator
from depute.ops.resources import Resources

_HALF = 2**32


def philox(key: int, first: int, upper: int, blocks: int) -> np.ndarray:
    """Philox4x32-10. Its counter's lower half starts at `first`."""
    mask, shift = np.uint64(_HALF - 1), np.uint64(32)
    lower, fixed = _counters(first, blocks), np.full(blocks, upper, np.uint64)
    a, b, c, d = lower & mask, lower >> shift, fixed & mask, fixed >> shift
    for turn in range(10):
        k0 = np.uint64((key + turn * 0x9E3779B9) % _HALF)
        k1 = np.uint64((key // _HALF + turn * 0xBB67AE85) % _HALF)
        p, q = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = q >> shift ^ b ^ k0, q & mask, p >> shift ^ d ^ k1, p & mask
    return np.stack([a, b, c, d], 1).astype(np.uint32).ravel()


def threefry(key: int, first: int, blocks: int) -> np.ndarray:
    """Threefry2x32-20."""
    high, low = divmod(key, _HALF)
    keys = np.array([low, high, low ^ high ^ 0x1BD11BDA], np.uint32)
    a, b = (_counters(first, blocks).view(np.uint32).reshape(-1, 2) + keys[:2]).T
    for turn in range(1, 6):
        for bits in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            a = a + b
            b = (b << bits | b >> (32 - bits)) ^ a
        a, b = a + keys[turn % 3], b + keys[(turn + 1) % 3] + np.uint32(turn)
    return np.stack([a, b], 1).ravel()


def _counters(first: int, count: int) -> np.ndarray:
    return np.arange(count, dtype=np.uint64) + np.uint64(first % _HALF**2)


def _draw(node: Node, resources: Resources, blocks: int, advance: int) -> np.ndarray:
    """The next words of this node's stream."""
    name = "random", node.subgraph, node.index
    # LiteRT keeps 32 bits of each seed, with their sign.
    seeds = ((node.options[each] + 2**31) % _HALF - 2**31 for each in ("seed", "seed2"))
    key, upper, position = resources.entries.get(name) or (*seeds, 0)
    if not key and not upper:
        key, upper = secrets.randbits(64), secrets.randbits(64)
    resources.put(name, (key, upper, position + advance))
    return philox(key % _HALF**2, position, upper % _HALF**2, blocks)


def _shape(node: Node, shape: Tensor) -> Shape:
    require_type(node.outputs[0], "FLOAT32")
    return tuple(integers(shape, "shape"))


@operator("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", shape=_shape, has_effects=True)
def sample(node: Node, resources: Resources, _: np.ndarray) -> np.ndarray:
    count = node.outputs[0].size
    values = (_draw(node, resources, -(-count // 4), -(-count // 4)) & 0x7FFFFF) / 2**23
    if node.op == "RANDOM_STANDARD_NORMAL":  # Box and Muller's transform
        radius, angle = np.sqrt(-2 * np.log(values[::2].clip(1e-7))), 2 * np.pi * values[1::2]
        values = np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1).ravel()
    return values[:count]


def _multinomial_shape(node: Node, logits: Tensor, count: Tensor) -> Shape:
    require_type(logits, "FLOAT32")
    require_rank(logits, 2)
    require_type(node.outputs[0], *INDICES)
    require(logits.shape[1] > 0, "it has no classes")
    return logits.shape[0], *integers(count, "number of samples", 1)


@operator("MULTINOMIAL", shape=_multinomial_shape, has_effects=True)
def multinomial(node: Node, resources: Resources, logits: np.ndarray, _: np.ndarray) -> np.ndarray:
    rows, count = node.outputs[0].shape
    words = _draw(node, resources, -(-rows * count // 2), rows * -(-count // 4) * 2048)
    high, low = words[: 2 * rows * count].reshape(rows, count, 2).transpose(2, 0, 1)
    shares = ((high & 0xFFFFF) * 2.0**32 + low) / 2**52
    logits = np.where(np.isfinite(logits), logits.astype(np.float64), -np.inf)
    totals = np.nan_to_num(np.exp(logits - logits.max(1, keepdims=True))).cumsum(1)
    pairs = zip(totals, shares, strict=True)
    return np.array([total.searchsorted(share * total[-1], "right") for total, share in pairs])


def _bits_shape(node: Node, state: Tensor) -> list[Shape]:
    require_type(state, "UINT64")
    require_type(node.outputs[0], "UINT64")
    require_type(node.outputs[-1], *INDICES, "UINT32", "UINT64")
    require(state.shape in ((2,), (3,)), "its state must have two or three values")
    return [state.shape, node.outputs[-1].shape]


@operator("STABLEHLO_RNG_BIT_GENERATOR", shape=_bits_shape)
def random_bits(node: Node, state: np.ndarray) -> list[np.ndarray]:
    (key, first, *rest), output = state.tolist(), node.outputs[1]
    words = output.nbytes // 4
    if node.options["algorithm"] == "THREEFRY":
        bits = threefry(key, first, blocks := -(-words // 2))
    else:
        bits = philox(key, first, rest[0] if rest else key, blocks := -(-words // 4))
    after = np.array([key, (first + blocks) % _HALF**2, *rest], np.uint64)
    return [after, bits[:words].view(output.dtype)]
