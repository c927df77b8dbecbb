"""Custom operators whose WGSL the user supplies."""

from collections.abc import Callable, Mapping, Sequence

from depute.delegates.gpu.shader import Shader
from depute.delegates.gpu.view import View
from depute.lower import Unsupported
from depute.model import Node

# By the operator's name: its WGSL, or what makes that for a node.
CustomOps = Mapping[str, str | Callable[[Node], str]]


def custom_code(custom_ops: CustomOps, node: Node) -> str | None:
    if (source := custom_ops.get(node.op)) is None:
        return None
    if len(node.outputs) != 1:
        raise Unsupported("WGSL can give only one output")
    for tensor in (*node.inputs, *node.outputs):
        if tensor.type not in ("FLOAT32", "INT32") or not tensor.size:
            raise Unsupported("WGSL takes only FLOAT32 and INT32 tensors with elements")
    return source if isinstance(source, str) else source(node)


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
