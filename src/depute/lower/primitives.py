"""What a back end implements. Tensors are float32, int8 or uint8, and images are NHWC.

A primitive is defined on real values: a quantized tensor stands for what it dequantizes to, and
padding is real zero.
"""

from dataclasses import dataclass

from depute.lower.expression import Expr, loaded
from depute.model import Tensor
from depute.ops.resize import Samples
from depute.ops.window import Region, Windows


@dataclass(frozen=True, eq=False)
class Primitive:
    output: Tensor

    def reads(self) -> list[Tensor]:
        """Its operands, other than weights."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Reshape(Primitive):
    input: Tensor

    def reads(self) -> list[Tensor]:
        return [self.input]


@dataclass(frozen=True, eq=False)
class Piece:
    """output[put] = source[take].transpose(order), give or take axes of size 1."""

    source: Tensor
    take: Region = ()
    order: tuple[int, ...] | None = None
    put: Region = ()


@dataclass(frozen=True, eq=False)
class Copy(Primitive):
    pieces: tuple[Piece, ...]
    # The value of whatever the pieces leave uncovered. None if they cover it all.
    fill: float | None = None

    def reads(self) -> list[Tensor]:
        return [piece.source for piece in self.pieces]


@dataclass(frozen=True, eq=False)
class Computed(Primitive):
    # Gives each element of the output. If that is quantized, this ends in its `Quantize`.
    epilogue: Expr

    def reads(self) -> list[Tensor]:
        return loaded(self.epilogue)


@dataclass(frozen=True, eq=False)
class Map(Computed):
    """An epilogue alone."""


@dataclass(frozen=True, eq=False)
class Layer(Computed):
    """Computes something from `input`, which its epilogue sees as `RESULT`."""

    input: Tensor

    def reads(self) -> list[Tensor]:
        return [self.input, *super().reads()]


@dataclass(frozen=True, eq=False)
class Weighted(Layer):
    """Both are constants. A quantized bias is in units of input scale times weight scale."""

    weights: Tensor
    bias: Tensor | None


@dataclass(frozen=True, eq=False)
class MatMul(Weighted):
    """The weights are [channels, depth], and the input is read as rows of `depth`."""


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """The weights are [channels, height, width, depth]. A smaller depth means groups."""

    windows: Windows


@dataclass(frozen=True, eq=False)
class Depthwise(Weighted):
    """The weights are [1, height, width, channels], one filter for each input channel."""

    windows: Windows


@dataclass(frozen=True, eq=False)
class TransposedConv(Weighted):
    """The weights are as `Conv`'s. The windows lie on the output."""

    windows: Windows


@dataclass(frozen=True, eq=False)
class Pool(Layer):
    """Padding does not count. A quantized mean's ties go away from the integer 0."""

    function: str  # "max" or "mean"
    windows: Windows


@dataclass(frozen=True, eq=False)
class Reduce(Layer):
    function: str  # "sum", "mean", "max" or "min"
    axes: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Resize(Layer):
    """Bilinear, or nearest if no sample has a fraction. Ties are as in `Pool`."""

    rows: Samples
    columns: Samples


@dataclass(frozen=True, eq=False)
class Softmax(Layer):
    beta: float
