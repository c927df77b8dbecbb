"""An epilogue alone, which is also how data is copied, converted and filled."""

from depute.delegates.simd.epilogue import Epilogue
from depute.delegates.simd.kernel import Kernel


def elementwise(k: Kernel, epilogue: Epilogue) -> None:
    epilogue = epilogue.collapsed()
    *outer, extent = epilogue.output.shape
    with k.loops(outer) as position, k.blocks(extent, most=4) as spans:
        epilogue.write(k, [span.at(*position) for span in spans])
