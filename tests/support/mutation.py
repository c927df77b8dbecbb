"""Damages models, and runs whatever still loads."""

import math
import warnings
from dataclasses import replace

import numpy as np

import depute
from depute.errors import InvokeError, ModelError, PrepareError
from depute.model import Quantization, parse, schema
from depute.model.options import read_options
from depute.model.write import serialize

_TELLING = (0, 1, -1, 2, 3, 7, 127, 128, 255, 256, 65535, 65536, 2**24, 2**31 - 1, -(2**31))


def structure(content):
    """The positions of all bytes but those of large constants, which may hold anything."""
    whole = np.frombuffer(content, np.uint8)
    matters = np.ones(len(whole), bool)
    for tensor in (t for graph in parse(content).subgraphs for t in graph.tensors):
        if tensor.data is not None and tensor.data.nbytes > 64 and not tensor.dtype.hasobject:
            matters[tensor.data.ctypes.data - whole.ctypes.data :][: tensor.data.nbytes] = False
    return np.flatnonzero(matters)


def mutated(content, positions, rng):
    changed = bytearray(content)
    for position in rng.choice(positions, rng.choice([1, 1, 1, 2, 4])).tolist():
        word = slice(position & ~3, (position & ~3) + 4)
        match rng.integers(4):
            case 0:
                changed[position] ^= 1 << int(rng.integers(8))
            case 1:
                changed[position] = int(rng.integers(256))
            case 2:
                changed[word] = int(rng.choice(_TELLING)).to_bytes(4, "little", signed=True)
            case 3:
                nearby = int.from_bytes(changed[word], "little") + int(rng.integers(-4, 5))
                changed[word] = (nearby % 2**32).to_bytes(4, "little")
    return bytes(changed)


def rewritten(content, rng):
    """A well-formed file with a changed graph, which gets further than changed bytes do."""
    model = parse(content)
    graphs = list(model.subgraphs)
    for _ in range(rng.choice([1, 1, 2, 3])):
        index = rng.integers(len(graphs))
        change = _change_node if rng.random() < 0.35 and graphs[index].nodes else _change_tensor
        graphs[index] = change(graphs[index], rng)
    return serialize(replace(model, subgraphs=tuple(graphs), signatures=()))


def _any(items, rng):
    return items[rng.integers(len(items))]


def _number(near, rng):
    return int(
        np.clip(_any([near + 1, near - 1, -near, _any(_TELLING, rng)], rng), -(2**31), 2**31 - 1)
    )


def _change_list(items, rng):
    items, place = list(items), rng.integers(len(items) + 1)
    items[place : place + rng.integers(2)] = [_number(sum(items[place : place + 1]), rng)][
        : rng.integers(4)
    ]
    return tuple(items)


def _change_node(graph, rng):
    node = old = _any(graph.nodes, rng)
    fields, operands = getattr(schema.option_tables().get(node.kind), "fields", ()), node.operands
    if (kind := rng.integers(5)) < 3 and fields:
        field = _any(fields, rng)
        value = node.options[field.name]
        if field.type in schema.ENUMS:
            value = _any(schema.ENUMS[field.type], rng)
        elif field.type == "float" and not field.is_vector:
            value = _any([0.0, -1.0, 1e30, math.nan, math.inf], rng)
        elif field.type == "bool" and not field.is_vector:
            value = not value
        elif field.type in ("int", "long"):
            value = _change_list(value, rng) if field.is_vector else _number(value, rng)
        node = replace(node, options={**node.options, field.name: value})
    elif kind == 3:
        op = _any(schema.OPERATORS, rng)
        node = replace(node, op=op, options=read_options(op), custom_options=None)
    else:
        place = rng.integers(len(operands) + 1)
        operands[place : place + 1] = _any([[], [None], [_any(graph.tensors, rng)]], rng)
        omitted = tuple(i for i, tensor in enumerate(operands) if tensor is None)
        outputs = node.outputs[: len(node.outputs) - (rng.random() < 0.2)]
        node = replace(node, inputs=tuple(filter(None, operands)), omitted=omitted, outputs=outputs)
    return replace(graph, nodes=tuple(node if each is old else each for each in graph.nodes))


def _change_tensor(graph, rng):
    new = old = _any(graph.tensors, rng)
    is_plain = old.data is not None and old.dtype.kind in "fiu" and old.data.shape == old.shape
    match rng.integers(6):
        case 0 | 1:
            new = replace(old, shape=_change_list(old.shape, rng))
            if is_plain and min(new.shape, default=0) >= 0 and new.size < 2**16:
                new = replace(new, data=np.resize(old.data, new.shape))
        case 2 if old.type != "STRING":
            new = replace(old, type=_any([t for t in schema.TENSOR_TYPES if t != "STRING"], rng))
        case 3:
            count = _any([1, 1, *old.shape[:1]], rng) % 999
            scales = np.full(
                count, _any([0, -1, 1e-38, 1e-9, 1, 1e9, 3e38, math.nan], rng), np.float32
            )
            grid = Quantization(scales, np.full(count, _number(0, rng)))
            new = replace(old, quantization=_any([grid, grid, None], rng))
        case 4 if is_plain and old.size:
            new = replace(old, data=old.data.copy())
            place = rng.integers(old.size)
            near = int(np.nan_to_num(np.float64(new.data.flat[place])).clip(-1e9, 1e9))
            with np.errstate(over="ignore"):
                new.data.flat[place] = np.array(_number(near, rng)).astype(old.dtype)
        case 5:
            new = replace(old, data=None, is_variable=rng.random() < 0.3)

    def swap(tensors):
        return tuple(new if tensor is old else tensor for tensor in tensors)

    fields = "inputs", "outputs", "intermediates"
    nodes = tuple(replace(n, **{f: swap(getattr(n, f)) for f in fields}) for n in graph.nodes)
    return replace(
        graph, nodes=nodes, **{f: swap(getattr(graph, f)) for f in (*fields[:2], "tensors")}
    )


def damaged(content, positions, seed):
    rng = np.random.default_rng(seed)
    return rewritten(content, rng) if rng.random() < 0.7 else mutated(content, positions, rng)


def exercise(content, delegate=None):
    """Returns how far it got. Anything but an error that depute meant to raise comes out."""
    stage = "rejected"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            it = depute.Interpreter(model_content=content, delegates=delegate, strict=True)
            stage = "loaded"
            it.get_tensor_details(), it.get_signature_list(), it._get_ops_details()
            it.allocate_tensors()
            stage = "prepared"
            for details in it.get_input_details():
                if np.dtype(details["dtype"]).kind in "biufc":
                    it.tensor(details["index"])()[...] = 1
            it.invoke()
            it.invoke()
            for details in it.get_output_details():
                it.get_tensor(details["index"])
            return "ran" if it.delegation else stage
    except (ModelError, PrepareError, InvokeError) as error:
        if error.__cause__:  # it was caught by the net under the shape rules and kernels
            raise
        return stage
