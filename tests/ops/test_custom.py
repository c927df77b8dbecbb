"""Custom operators: those that users register, and the built-in ones that LiteRT lacks."""

import struct

import numpy as np
import pytest

import depute
from tests.support.cases.table import custom
from tests.support.graphs import Graph, assert_close, owners
from tests.support.peer import litert

pytestmark = pytest.mark.usefixtures("forget_registrations")


def around(name, **options):
    g = Graph(stale=True)
    g.add("NEG", g.add(name, g.add("ABS", g.input([4])), out=dict(shape=[4]), **custom(**options)))
    return g


@pytest.mark.parametrize("rule", [None, lambda node: node.inputs[0].shape])
def test_a_registered_operator_stays_on_the_cpu_and_the_rest_is_delegated(rule):
    @depute.register_op("Power", shape=rule)
    def power(node, x):
        return x ** node.options["exponent"]

    interpreter = around("Power", exponent=3).open()
    assert interpreter([1, -2, 3, 0]).tolist() == [-1, -8, -27, 0]
    assert owners(interpreter) == ["simd", "reference", "simd"]
    assert interpreter([2, 2]).tolist() == [-8, -8]
    assert owners(interpreter)[2] == ("simd" if rule else "reference")


def test_several_outputs():
    depute.register_op("Halves", lambda node, x: (x[:1], x[1:]))
    g = Graph(stale=True)
    g.add("Halves", g.input([3]), count=2, custom=b"")
    assert [part.tolist() for part in g.open()([1, 2, 3])] == [[1], [2, 3]]


@pytest.mark.parametrize(
    ("function", "rule", "cause"),
    [
        (lambda node, x: 1 / 0, None, "ZeroDivisionError"),
        (lambda node, x: None, None, "returned None"),
        (lambda node, x: [x, x], None, "2 results for 1 outputs"),
        (lambda node, x: x[:2], lambda node: [4], "cannot reshape"),
    ],
)
def test_a_faulty_function(function, rule, cause):
    depute.register_op("Mine", function, shape=rule)
    with pytest.raises(RuntimeError, match=rf"node 1 \(Mine\).*{cause}"):
        around("Mine").open()(np.ones(4))


@pytest.mark.parametrize(
    ("name", "advice"), [("FlexErf", r"Flex.*builtin operators only"), ("Mine", "register_op")]
)
def test_an_unknown_operator_says_what_to_do(name, advice):
    with pytest.raises(RuntimeError, match=advice):
        around(name).open().allocate_tensors()


def test_mediapipes_pool_and_unpool_against_xnnpack():
    g, options = Graph(stale=True), dict(custom=struct.pack("<10i", 2, 2, 2, 2, 2, *[0] * 5))
    small = dict(shape=[1, 3, 4, 5])
    pooled = g.add("MaxPoolingWithArgmax2D", g.input([1, 6, 8, 5]), out=[small, small], **options)
    spread = g.add("MaxUnpooling2D", *pooled, out=dict(shape=[1, 6, 8, 5]), **options)
    wanted = g.run(litert(g.content(spread), "AUTO"))
    assert_close(g.expected(spread), wanted)


def test_tensorflows_pool_and_unpool():
    g, window = Graph(stale=True), [1, 2, 2, 1]
    x = g.feed(np.float32([[1, 9, 3, 4], [5, 6, 8, 7]]).reshape(1, 2, 4, 1))
    options = custom(ksize=window, strides=window, padding="VALID", include_batch_in_index=False)
    pooled = g.add("MaxPoolWithArgmax", x, out=[{}, dict(type="INT32")], **options)
    spread = g.add("MaxUnpooling2D", *pooled, custom=struct.pack("<6i", 2, 2, 2, 2, 2, 0))
    found = [result.ravel().tolist() for result in g.expected(*pooled, spread)]
    assert found == [[9, 8], [1, 6], [0, 9, 0, 0, 0, 0, 8, 0]]


def test_a_region_is_cut_out_and_its_points_are_mapped_back():
    """The landmarks span x from 2 to 6 and y from 1 to 3, and the first two point downwards."""
    g = Graph(stale=True)
    landmarks = g.feed(np.float32([[[6, 1, 0], [6, 3, 0], [2, 1, 0], [2, 3, 0]]]))
    size = dict(output_width=2, output_height=4)
    options = dict(subset_idxs=[0, 1, 2, 3], left_rotation_idx=0, right_rotation_idx=1)
    options |= dict(target_rotation_radians=0.0, scale_x=1.0, scale_y=1.0, **size)
    matrix = g.add("Landmarks2TransformMatrix", landmarks, **custom(**options))
    image = g.input([1, 5, 8, 2])
    g.add("TransformTensorBilinear", image, matrix, **custom(**size))
    g.add("TransformLandmarks", g.feed(np.float32([[[0, 0, 7], [2, 4, 8]]])), matrix, custom=b"")
    region = np.rot90(g.feeds[image][:, 1:3, 2:6], axes=(1, 2))
    assert_close(g.expected(), [region, np.float32([[[6, 1, 7], [2, 3, 8]]])])
