"""An epilogue alone, which is also how data is copied, converted and filled."""

from depute.delegates.simd.emit.epilogue import Epilogue
from depute.delegates.simd.emit.kernel import Kernel


def elementwise(k: Kernel, epilogue: Epilogue) -> None:
    epilogue = epilogue.collapsed()
    with k.sweep(epilogue.output.shape, most=4) as (position, spans):
        epilogue.write(k, [span.at(*position) for span in spans])


def elementwise_rows(k: Kernel, epilogue: Epilogue) -> None:
    """Of an image. A unit is a row."""
    epilogue = epilogue.collapsed(start=2)
    batch, height, *outer, extent = epilogue.output.shape
    with k.shared(batch, height) as row, k.loops(outer) as position:
        with k.blocks(extent, most=4) as spans:
            epilogue.write(k, [span.at(*row, *position) for span in spans])
