import numpy as np
from flatbuffers import flexbuffers

from tests.support.cases.table import (
    FLOAT,
    case,
    custom,
    depth,
    shape,
)


@case("RFFT2D", types=FLOAT)
def rfft2d(g, op):
    x = g.input([g.number(1, 3), g.number(1, 5), g.number(1, 40)], low=-0.1, high=0.1)
    g.add(op, x, g.constant([g.pick(1, 2, 4), g.pick(2, 8, 32)]), out=dict(type="COMPLEX64"))


@case("TFLite_Detection_PostProcess", types=("FLOAT32", "UINT8"))
def detection(g, op):
    count, classes, regular = g.number(100, 200), g.number(1, 5), g.pick(False, True)
    options = dict(
        max_detections=g.number(1, 8),
        max_classes_per_detection=1,
        detections_per_class=g.number(1, 6),
        use_regular_nms=regular,
        nms_score_threshold=0.3,
        nms_iou_threshold=float(g.rng.uniform(0.3, 0.7)),
        num_classes=classes,
        **dict(y_scale=10.0, x_scale=10.0, h_scale=5.0, w_scale=5.0),
    )
    boxes, scores = (
        g.input([1, count, 4]),
        g.input([1, count, classes + g.pick(0, 1)], low=0, high=1),
    )
    operands = boxes, scores, g.random_constant([count, 4], 0.1, 1)
    custom = bytes(flexbuffers.Dumps(options))
    g.add(op, *operands, out=dict(type="FLOAT32"), count=4, custom=custom)


@case("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5", types=FLOAT)
def suppression(g, op):
    count, soft = g.number(1, 40), op.endswith("5")
    limits = [g.constant(np.array(x, np.float32)) for x in (0.4, 0.2, g.pick(0, 0.3))]
    operands = g.input([count, 4]), g.input([count], low=0, high=1), g.constant(g.number(1, 30))
    out = [dict(type="INT32"), *[{}] * soft, dict(type="INT32")]
    g.add(op, *operands, *limits[: 2 + soft], out=out)


@case("AudioSpectrogram", types=FLOAT)
def spectrogram(g, op):
    options = custom(
        window_size=g.number(2, 70), stride=g.number(1, 40), magnitude_squared=g.pick(False, True)
    )
    g.add(op, g.input([g.number(70, 300), g.number(1, 2)], low=-0.1, high=0.1), **options)


@case("Mfcc", types=FLOAT)
def mfcc(g, op):
    options = dict(lower_frequency_limit=20, upper_frequency_limit=g.number(3000, 8000))
    options |= dict(
        filterbank_channel_count=g.number(20, 40), dct_coefficient_count=g.number(1, 13)
    )
    x = g.input([g.number(1, 2), 3, g.pick(129, 257)], low=0)
    g.add(op, x, g.constant([16000]), **custom(**options))


@case("aeq.hadamard_rotation", types=FLOAT)
def hadamard(g, op):
    size = 2 ** g.number(0, 5)
    x = g.input([2, size * g.number(1, 3)])
    g.add(op, x, out=dict(shape=x.shape), **custom(hadamard_size=size, random_binary_vector=[1]))


@case("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL", types=FLOAT)
def random(g, op):
    seeds = dict(seed=g.number(1, 2**40), seed2=-g.number(0, 99))
    if op == "MULTINOMIAL":
        g.add(
            op, g.input([3, depth(g)]), g.constant(g.number(1, 9)), out=dict(type="INT64"), **seeds
        )
    else:
        g.add(op, g.constant(shape(g, 1, 3)), **seeds)


@case("STABLEHLO_RNG_BIT_GENERATOR", types=("UINT32", "INT64"))
def random_bits(g, op):
    algorithm = g.pick("DEFAULT", "PHILOX", "THREEFRY")
    count = 2 if algorithm == "THREEFRY" else g.pick(2, 3)
    state = g.feed(g.rng.integers(0, 2**64, count, np.uint64))
    g.add(
        op,
        state,
        out=[dict(type="UINT64", shape=state.shape), dict(shape=shape(g, 1, 3))],
        algorithm=algorithm,
    )


@case("SKIP_GRAM", types=["STRING"])
def skip_gram(g, op):
    text = b"the quick  brown fox\tjumps over it".rsplit(None, g.number(0, 6))[0]
    options = dict(ngram_size=g.number(1, 3), max_skip_size=g.number(0, 2))
    g.add(op, g.feed(np.array([text], object)), include_all_ngrams=g.pick(False, True), **options)


@case("LSH_PROJECTION", types=["INT32"])
def projection(g, op):
    seeds, x = g.input([3, g.number(1, 9)], "FLOAT32"), g.input([5, g.number(1, 7)], high=999)
    g.add(op, seeds, x, *g.pick([], [g.input([5], "FLOAT32")]), type=g.pick("SPARSE", "DENSE"))
