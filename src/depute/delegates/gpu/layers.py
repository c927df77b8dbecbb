"""Layers with weights. All but depthwise ones are convolutions, on different views."""

from itertools import product
from operator import itemgetter

from depute.delegates.gpu.epilogue import Epilogue
from depute.delegates.gpu.kernels.conv import conv
from depute.delegates.gpu.kernels.depthwise import depthwise
from depute.delegates.gpu.view import View
from depute.delegates.gpu.weights import BlockFilters, Filters
from depute.delegates.gpu.workspace import Workspace
from depute.lower import primitives as p
from depute.ops.helpers.window import Window


def add(w: Workspace, layer: p.Weighted) -> None:
    epilogue, depth = w.epilogue(layer), layer.weights.shape[-1]
    match layer:
        case p.MatMul(input=x):
            _on_rows(w, layer, w.dense(x), epilogue)
        case p.Conv(input=x) if layer.is_pointwise and w.view(x).is_dense:
            _on_rows(w, layer, w.view(x), epilogue)
        case p.Conv(input=x, windows=windows):
            filters = Filters.of(layer, w.allows_halves, groups=x.shape[3] // depth)
            w.emit(conv, w.view(x), windows, filters, epilogue)
        case p.Depthwise(input=x, windows=windows):
            w.emit(depthwise, w.view(x), windows, Filters.of(layer, w.allows_halves), epilogue)
        case p.TransposedConv(input=x, windows=windows):
            for row, column in product(*map(Window.phases, windows, layer.output.shape[1:3])):
                region = slice(None), row.outputs, column.outputs
                part = epilogue.each_view(itemgetter(region))
                filters = Filters.of(layer, w.allows_halves, taps=(row.taps, column.taps))
                w.emit(conv, w.view(x), (row.window, column.window), filters, part)


def _on_rows(w: Workspace, layer: p.Weighted, source: View, epilogue: Epilogue) -> None:
    count = layer.input.size // layer.weights.shape[-1]
    rows = source.reshaped((1, 1, count, layer.weights.shape[-1]))
    windows = Window(1, 1, 1, 0, 1), Window(1, 1, 1, 0, count)
    if isinstance(layer, p.BlockMatMul):
        w.emit(conv, rows, windows, BlockFilters.of(layer), epilogue)
    else:
        w.emit(conv, rows, windows, Filters.of(layer, w.allows_halves), epilogue)
