from depute.lower import Capabilities, lower
from depute.runtime.delegate import Partition
from tests.support.graphs import Graph

WINDOW = dict(padding="VALID", stride_h=1, stride_w=1)


def kinds(g, *outputs):
    partition = Partition(tuple(g.nodes), tuple(g.feeds), outputs)
    return [type(primitive).__name__ for primitive in lower(partition, Capabilities())]


def block(g, x):
    """(convolution, output) of pad, convolution, swish and a residual add."""
    padded = g.add("PAD", x, g.constant([[0, 0], [1, 1], [1, 1], [0, 0]]))
    y = g.add("CONV_2D", padded, *g.parameters(padded, [4, 3, 3, 4]), **WINDOW)
    return y, g.add("ADD", g.add("MUL", y, g.add("LOGISTIC", y)), x)


def test_a_whole_block_is_one_primitive():
    g = Graph()
    _, output = block(g, g.input([1, 5, 5, 4]))
    assert kinds(g, output) == ["Conv"]


def test_a_tensor_that_is_read_afterwards_stays():
    g = Graph()
    assert kinds(g, *block(g, g.input([1, 5, 5, 4]))) == ["Conv", "Map"]


def test_a_broadcast_operand_is_computed_once():
    g = Graph()
    product = g.add("MUL", g.input([9, 4]), g.add("EXP", g.input([1, 4])))
    assert kinds(g, product) == ["Map", "Map"]


def test_a_long_chain_is_cut():
    g = Graph()
    x = g.input([4])
    for _ in range(200):
        x = g.add("TANH", x)
    assert 2 < len(kinds(g, x)) < 10
