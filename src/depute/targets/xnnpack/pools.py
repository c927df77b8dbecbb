"""XNNPACK's rules for pools, MediaPipe's included."""

from depute.targets import checks as c
from depute.targets import mediapipe
from depute.targets.checks import OUT
from depute.targets.mediapipe import POOL, UNPOOL
from depute.targets.rules import Site
from depute.targets.xnnpack import table as x
from depute.targets.xnnpack.table import citing, real, shaped


def _pools_densely(n: Site) -> bool:
    o = n.options
    return o["stride_h"] <= o["filter_height"] and o["stride_w"] <= o["filter_width"]


def _tiles(n: Site) -> bool:
    o = mediapipe.window(n)
    return (o["stride_h"], o["stride_w"]) == (o["filter_height"], o["filter_width"])


citing("VisitAveragePool2DNode")("AVERAGE_POOL_2D", c.types((0, OUT), x.FLOATS))
citing("VisitMaxPool2DNode")("MAX_POOL_2D", real((0, OUT), "FLOAT32 INT8 UINT8"))
citing("CheckPoolingParams")(
    "AVERAGE_POOL_2D MAX_POOL_2D",
    c.at_least(1, *c.WINDOW),
    c.holds(_pools_densely, "its stride is larger than its window"),
    x.CLAMPS,
)

add = citing("CheckMediaPipePoolParams")
add(POOL, c.inputs(1), c.outputs(2))
add(UNPOOL, c.inputs(2), shaped(1, 4, 4))
add(
    f"{POOL} {UNPOOL}",
    c.holds(_tiles, "its stride differs from its window"),
    c.holds(lambda n: mediapipe.window(n)["activation"] in range(4), "its activation is no clamp"),
)
