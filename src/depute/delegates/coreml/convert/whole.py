"""A whole graph as one program, or else all that stands in the way."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from depute import ops
from depute.delegates.coreml.convert import edges, operators
from depute.delegates.coreml.convert.layout import View
from depute.delegates.coreml.convert.scope import Scope
from depute.delegates.coreml.program import Program, Value
from depute.lower import Unsupported
from depute.lower.builder import check_value
from depute.model import Node, Tensor
from depute.runtime.report import Obstacle
from depute.runtime.resolve.resolved import Resolved


def convert_whole(
    graph: Resolved,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    images: Mapping[str, edges.Pixels],
    precision: str,
) -> tuple[Program, list[Obstacle]]:
    scope, obstacles = Scope(_quantized_constants(graph)), list[Obstacle]()

    @contextmanager
    def attempt(where: str, *made: Tensor) -> Iterator[None]:
        """After a failure, what should have been made is made up, so that the rest can be tried."""
        try:
            yield
        except (Unsupported, ValueError) as error:
            obstacles.append(Obstacle(where, str(error)))
            for tensor in made:
                blank = Value("input", tensor.shape, scope.type_of(tensor), {})
                scope.views[tensor] = View.plain(blank, tensor.shape)
                scope.narrow.add(tensor)

    for name, tensor in inputs.items():
        with attempt(f"input {tensor.name!r}", tensor):
            check_value(tensor)
            if name in images:
                edges.add_image(scope, tensor, name, images[name])
            else:
                edges.add_input(scope, tensor, name)
            scope.narrow.add(tensor)  # callers pass an INT64 as an int32
    for node in graph.nodes:
        with attempt(node.label, *node.outputs):
            _add(scope, graph, node, precision)
    for name, tensor in outputs.items() if not obstacles else ():
        with attempt(f"output {tensor.name!r}"):
            check_value(tensor)
            edges.add_output(scope, tensor, name)
    if not inputs or not outputs:
        obstacles.append(Obstacle("the model", "Core ML needs an input and an output"))
    return scope.program, obstacles


def _add(scope: Scope, graph: Resolved, node: Node, precision: str) -> None:
    if node in graph.callees:
        raise Unsupported("loops and branches are not converted")
    if reason := graph.hosted.get(node) or ops.why_unknown(node):
        raise Unsupported(reason)
    try:
        operators.add(scope, node, operators.lowered(node), precision)
    except Unsupported as error:
        raise Unsupported(str(error).removeprefix(f"{node.op}: ")) from None


def _quantized_constants(graph: Resolved) -> dict[Tensor, Tensor]:
    """The 8-bit weights that were dequantized when the model was loaded."""
    return {
        node.outputs[0]: source
        for node in graph.folded
        if node.kind == "DEQUANTIZE" and (source := node.inputs[0]).type in ("INT8", "UINT8")
        if source.data is not None and source.quantization and not source.quantization.blocks
    }
