"""A complete delegate. It runs float FULLY_CONNECTED layers with NumPy's BLAS.

python examples/matmul_delegate.py MODEL.tflite
"""

import sys

import numpy as np

import depute


class Blas(depute.Delegate):
    name = "blas"

    def refusal(self, node):
        if node.op != "FULLY_CONNECTED":
            return f"{node.op}: only FULLY_CONNECTED is supported"
        if any(tensor.dtype != np.float32 for tensor in node.inputs):
            return "FULLY_CONNECTED: only float32 is supported"
        if (activation := node.options["fused_activation_function"]) not in ("NONE", "RELU"):
            return f"FULLY_CONNECTED: there is no {activation}"
        return None

    def prepare(self, partition, inputs, outputs):
        def run():
            values = dict(zip(partition.inputs, inputs, strict=True))
            for node in partition.nodes:
                x, weights, *bias = (values.get(tensor, tensor.data) for tensor in node.inputs)
                y = x.reshape(-1, weights.shape[1]) @ weights.T + sum(bias)
                if node.options["fused_activation_function"] == "RELU":
                    y = np.maximum(y, 0)
                values[node.outputs[0]] = y.reshape(node.outputs[0].shape)
            for tensor, array in zip(partition.outputs, outputs, strict=True):
                array[...] = values[tensor]

        return run


if __name__ == "__main__":
    interpreter = depute.Interpreter(sys.argv[1], delegates=Blas())
    interpreter.allocate_tensors()
    interpreter.invoke()
    for node in interpreter.delegation.nodes:
        print(node.index, node.op, node.delegate, *node.refusals.values(), sep="\t")
