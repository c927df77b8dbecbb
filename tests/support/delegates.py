"""Delegates that misbehave on request, and random graphs to give them."""

import depute
from depute.delegates import Reference
from tests.support.graphs import Graph


class Picky(depute.Delegate):
    """Takes the nodes with these indices, and computes them as `reference` does."""

    def __init__(self, taken=None, name="picky", fails=None, good_runs=0, **limits):
        self.taken, self.name, self.fails, self.good_runs = taken, name, fails, good_runs
        self.partitions, self.runs, self.closed = [], 0, 0
        vars(self).update(limits)

    def refusal(self, node):
        if self.fails == "refusal":
            raise OSError("the driver fell over")
        return None if self.taken is None or node.index in self.taken else f"{node.op}: not today"

    def prepare(self, partition, inputs, outputs):
        if self.fails == "prepare":
            raise OSError("the driver fell over")
        self.partitions.append([node.index for node in partition.nodes])
        compute = Reference().prepare(partition, inputs, outputs)

        def run():
            self.runs += 1
            if self.fails == "run" and self.runs > self.good_runs:
                for array in outputs:
                    array[...] = 77
                raise OSError("the driver fell over")
            compute()

        return run

    def close(self):
        self.closed += 1


def random_graph(seed, type="FLOAT32", size=14):
    """A tangle of layers on images of one size, and some of its tensors as outputs."""
    g = Graph(type, seed)
    side, depth = g.number(2, 9), g.pick(3, 8, 17, 32)
    made = [g.input([1, side, side, depth]) for _ in range(2)]
    window = dict(padding="SAME", stride_h=1, stride_w=1)
    for _ in range(size):
        x, y, taps = g.pick(*made[-3:]), g.pick(*made), g.pick(1, 3)
        match g.number(0, 7):
            case 0:
                x = g.add("CONV_2D", x, *g.parameters(x, [depth, taps, taps, depth]), **window)
            case 1:
                weights = g.parameters(x, [1, 3, 3, depth], axis=3)
                x = g.add("DEPTHWISE_CONV_2D", x, *weights, depth_multiplier=1, **window)
            case 2:
                x = g.add(g.pick("ADD", "SUB"), x, y, fused_activation_function="RELU6")
            case 3:
                x = g.add("MUL", x, g.add("LOGISTIC", y, out=dict(reach=1)))
            case 4:
                x = g.add(g.pick("TANH", "RELU", "HARD_SWISH"), x)
            case 5:
                x = g.add("MAX_POOL_2D", x, like=x, filter_height=taps, filter_width=2, **window)
            case 6:
                x = g.add("TRANSPOSE", x, g.constant([0, 2, 1, 3]), like=x)
            case 7:
                x = g.add("PAD", x, g.constant([[0, 0], [1, 1], [2, 0], [0, 0]]), like=x)
                weights = g.parameters(x, [depth, 3, 3, depth])
                x = g.add("CONV_2D", x, *weights, padding="VALID", stride_h=1, stride_w=1)
        made.append(x)
    return g, list(dict.fromkeys([made[-1], g.pick(*made[2:]), g.pick(*made[2:])]))


def line(length):
    """Each node reads the one before it."""
    g = Graph()
    x = g.input([2, 5])
    for _ in range(length):
        x = g.add("TANH", x)
    return g


def chain(*ops, type="FLOAT32"):
    g = Graph(type)
    x, y = g.input([4, 50]), g.input([4, 50])
    for op in ops:
        x = g.add(op, x, y) if op in ("ADD", "MUL") else g.add(op, x)
    return g
