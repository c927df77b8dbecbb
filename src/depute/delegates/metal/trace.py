"""Turns a partition's primitives into MLX's graph. A tensor is an array of its stored values."""

from collections.abc import Collection, Iterable, Mapping

import mlx.core as mx

from depute.delegates.metal import attention, custom, layers, movement, reductions
from depute.delegates.metal.arithmetic import DTYPES, cast, opaque
from depute.delegates.metal.epilogue import evaluate, real, steps_of
from depute.delegates.metal.weights import Constants
from depute.lower import primitives as p
from depute.lower.builder import constant_values
from depute.lower.expression import RESULT, Const, Expr, Load, loaded, stored_in, value_type, walk
from depute.lower.placement import joined
from depute.model import Tensor
from depute.ops.helpers.quantized import same_grid
from depute.ops.helpers.window import ranges

# Primitives and nodes of their epilogues between two landmarks. Each is a few of MLX's operations.
_STRETCH = 64


class Trace:
    def __init__(
        self,
        inputs: Mapping[Tensor, mx.array],
        constants: Constants,
        halves: Collection[Tensor],
        outputs: Collection[Tensor],
    ) -> None:
        """`halves` may be rounded to float16, though `outputs` are not stored in it."""
        self._values, self._constants = dict(inputs), constants
        self._halves, self._outputs = halves, outputs
        # Each message, with whether it applies.
        self.faults: list[tuple[str, mx.array]] = []
        # `mx.compile` walks back from each output by recursion, and stops at what it has seen. With
        # these as its first outputs, a deep graph does not overflow the stack.
        self.landmarks: list[mx.array] = []
        self._depths: dict[Tensor, int] = {}

    def add(self, primitives: Iterable[p.Primitive]) -> None:
        for primitive in primitives:
            output = primitive.output
            self._values[output] = self._output_of(primitive)
            depth = 1 + max((self._depths.get(t, 0) for t in primitive.reads()), default=0)
            depth += len(walk(primitive.epilogue)) if isinstance(primitive, p.Computed) else 0
            if depth < _STRETCH and not isinstance(primitive, p.Custom):
                self._depths[output] = depth
            else:
                self.landmarks.append(self._values[output])

    def stored(self, tensor: Tensor) -> mx.array:
        """A float may be in either precision."""
        if tensor.data is None:
            return self._values[tensor]
        return self._constants.of(tensor, "stored", lambda: constant_values(tensor))

    def exact(self, tensor: Tensor) -> mx.array:
        """In the tensor's own type."""
        return cast(self.stored(tensor), DTYPES[tensor.type])

    def _output_of(self, primitive: p.Primitive) -> mx.array:
        match primitive:
            case p.Reshape(output, x):
                return self.stored(x).reshape(output.shape)
            case p.Copy():
                return self._copy(primitive)
            case p.Map(output, epilogue):
                return mx.broadcast_to(self._finish(output, epilogue), output.shape)
            case p.Layer(output, epilogue):
                return self._finish(output, epilogue, self._result_of(primitive))
            case p.Attention(output):
                return cast(attention.attend(primitive, self.exact), self._dtype(output))
            case p.UpdateSlice(_, x, update, start, axis, message):
                updated, moved = movement.update_slice(*map(self.exact, (x, update, start)))
                if axis is not None:
                    self.faults.append((message, moved[axis]))
                return updated
            case p.Loop():
                self._unroll(primitive)
            case p.Custom(_, node):
                made = custom.call(primitive, [self.exact(tensor) for tensor in node.inputs])
                self._values.update(zip(node.outputs, made, strict=True))
            case _:
                raise NotImplementedError(type(primitive).__name__)
        return self._values[primitive.output]

    def _result_of(self, layer: p.Layer) -> mx.array:
        tensor, x = layer.input, self.stored(layer.input)
        match layer:
            case p.BlockMatMul():
                return layers.block_matmul(layer, steps_of(tensor, x), self._constants)
            case p.Weighted():
                return layers.weighted(layer, x, self._constants, tensor in self._halves)
            case p.BatchMatMul(other=other):
                in_halves = tensor in self._halves and other in self._halves
                return layers.batch_matmul(x, self.stored(other), in_halves)
            case p.Pool():
                return reductions.pool(layer, steps_of(tensor, x))
            case p.Reduce():
                return reductions.reduce(layer, steps_of(tensor, x))
            case p.Resize():
                return reductions.resize(layer, steps_of(tensor, x))
            case p.Softmax():
                return reductions.softmax(layer, steps_of(tensor, x))
            case p.Gather(indices=indices, message=message):
                found, moved = movement.gather(x, self.stored(indices))
            case p.Slice(start=start, message=message):
                found, moved = movement.take_slice(x, self.stored(start), layer.output.shape)
            case _:
                raise NotImplementedError(type(layer).__name__)
        self.faults.append((message, moved))
        return real(tensor, found)

    def _finish(self, output: Tensor, epilogue: Expr, result: mx.array | None = None) -> mx.array:
        # MLX is not to fuse one epilogue with the next, or a kernel could outgrow Metal's buffers.
        known: dict[Expr, mx.array] = {
            Load(tensor): real(tensor, opaque(self.stored(tensor))) for tensor in loaded(epilogue)
        }
        if result is not None:
            known[RESULT] = result
        return evaluate(epilogue, known, self._dtype(output))

    def _dtype(self, tensor: Tensor) -> mx.Dtype:
        is_half = tensor in self._halves and tensor not in self._outputs
        return mx.float16 if is_half else DTYPES[tensor.type]

    def _copy(self, copy: p.Copy) -> mx.array:
        output, pieces = copy.output, []
        for piece in copy.pieces:
            x = movement.taken(self.stored(piece.source), piece.take)
            x = x if piece.order is None else x.transpose(piece.order)
            if not same_grid(piece.source, output):
                x = self._finish(output, stored_in(output, RESULT), real(piece.source, x))
            place = ranges(output.shape, piece.put)
            pieces.append((place, cast(x, self._dtype(output)).reshape([*map(len, place)])))
        if copy.fill is None:
            return joined(pieces, mx.concatenate)
        fill = self._finish(output, stored_in(output, Const(copy.fill, value_type(output))))
        return movement.padded(pieces[0], output.shape, fill)

    def _unroll(self, loop: p.Loop) -> None:
        histories = [[self.exact(carry.initial)] for carry in loop.carries]
        for number in range(loop.passes):
            for item, sequence in loop.items.items():
                self._values[item] = self.stored(sequence)[number]
            for carry, history in zip(loop.carries, histories, strict=True):
                self._values[carry.before] = history[-1]
            self.add(loop.body)
            for carry, history in zip(loop.carries, histories, strict=True):
                history.append(self.stored(carry.after))
                self.landmarks.append(history[-1])
        for carry, history in zip(loop.carries, histories, strict=True):
            self._values[carry.history] = mx.stack(history)
