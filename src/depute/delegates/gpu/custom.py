"""Custom operators whose WGSL the user supplies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View
from depute.lower import Unsupported
from depute.lower.primitives import Primitive
from depute.model import Node, Tensor

# By the operator's name: its WGSL, or what makes that for a node.
CustomOps = Mapping[str, str | Callable[[Node], str]]


@dataclass(frozen=True, eq=False)
class Custom(Primitive):
    inputs: tuple[Tensor, ...]
    source: str

    def reads(self) -> list[Tensor]:
        return [*self.inputs]


def lower_custom(node: Node, source: str | Callable[[Node], str]) -> Custom:
    if len(node.outputs) != 1:
        raise Unsupported(f"{node.op}: WGSL can give only one output")
    for tensor in (*node.inputs, *node.outputs):
        if tensor.type not in ("FLOAT32", "INT32") or not tensor.size:
            raise Unsupported(f"{node.op}: WGSL takes only FLOAT32 and INT32 tensors with elements")
    return Custom(node.outputs[0], node.inputs, source if isinstance(source, str) else source(node))


def custom(s: Shader, source: str, inputs: Sequence[View], output: View) -> None:
    """The views are dense, and have the tensors' own types."""
    (index,) = s.threads([output.end])
    for name, view in [*((f"input{i}", v) for i, v in enumerate(inputs)), ("output", output)]:
        kind, shape = "i32" if view.is_integer else "f32", ", ".join(map(str, view.shape or [1]))
        s.declarations.append(f"const {name}_shape = array({shape});")
        array = s.array(view.buffer, kind, is_written=view is output)
        if view is not output:
            element = f"{array}[clamp(i, 0, {view.end - 1})]"
            s.declarations.append(f"fn {name}(i: i32) -> {kind} {{ return {element}; }}")
    s.declarations.append(source)
    s.line(f"{array}[{index}] = element({index});")
