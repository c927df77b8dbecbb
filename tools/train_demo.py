"""Trains the demo model on generated shapes, in NumPy, and writes it into the package.

python tools/train_demo.py    # about two minutes
"""

import io
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import depute.demo
from depute.demo.shapes import NAMES, SIZE, draw
from depute.files import write_atomically
from depute.model import Model, Node, Signature, Subgraph, Tensor
from depute.model.write import Builder, serialize

# (channels, stride) of each 3x3 convolution. A mean over the image and a dense layer follow.
CONVOLUTIONS = [(16, 1), (16, 2), (32, 2), (32, 2)]
STEPS, BATCH, LEARNING_RATE = 4000, 32, 5e-3

Parameters = list[np.ndarray]


def examples(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    labels = rng.integers(0, len(NAMES), count)
    return np.stack([draw(NAMES[label], rng) for label in labels])[..., None], labels


def initial_parameters(rng: np.random.Generator) -> Parameters:
    depths = [1] + [channels for channels, _ in CONVOLUTIONS]
    shapes = [(out, 3, 3, depth) for depth, out in pairwise(depths)]
    parameters = []
    for shape in [*shapes, (len(NAMES), depths[-1])]:
        weights = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        parameters += [weights.astype(np.float32), np.zeros(shape[0], np.float32)]
    return parameters


def gradients(parameters: Parameters, x: np.ndarray, labels: np.ndarray) -> Parameters:
    """Of the mean cross-entropy."""
    tape = []
    for layer, (channels, stride) in enumerate(CONVOLUTIONS):
        weights, bias = parameters[2 * layer : 2 * layer + 2]
        margin = (2 - stride, 1)  # SAME padding, for an even size
        padded = np.pad(x, ((0, 0), margin, margin, (0, 0)))
        windows = sliding_window_view(padded, (3, 3), (1, 2))[:, ::stride, ::stride]
        patches = windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, weights[0].size)
        sums = patches @ weights.reshape(channels, -1).T + bias
        x = np.maximum(sums, 0).reshape(*windows.shape[:3], channels)
        tape.append((weights, stride, padded.shape, patches, x > 0))
    features = x.mean(axis=(1, 2))
    logits = features @ parameters[-2].T + parameters[-1]
    error = np.exp(logits - logits.max(1, keepdims=True))
    error /= error.sum(1, keepdims=True)
    error[np.arange(len(labels)), labels] -= 1
    error /= len(labels)

    found = [error.T @ features, error.sum(0)]
    error = (error @ parameters[-2])[:, None, None] / (x.shape[1] * x.shape[2])
    for weights, stride, padded_shape, patches, active in reversed(tape):
        rows = (error * active).reshape(-1, len(weights))
        found[:0] = [(rows.T @ patches).reshape(weights.shape), rows.sum(0)]
        taps = (rows @ weights.reshape(len(weights), -1)).reshape(*active.shape[:3], 3, 3, -1)
        error, reach = np.zeros(padded_shape, np.float32), active.shape[1] * stride
        for i, j in np.ndindex(3, 3):
            error[:, i : i + reach : stride, j : j + reach : stride] += taps[:, :, :, i, j]
        error = error[:, 2 - stride : -1, 2 - stride : -1]
    return found


def train(rng: np.random.Generator) -> Parameters:
    """Adam, with a rate that falls to zero. Every example is new."""
    parameters = initial_parameters(rng)
    means, squares = ([np.zeros_like(p) for p in parameters] for _ in range(2))
    for step in range(1, STEPS + 1):
        rate = LEARNING_RATE * (1 - step / STEPS) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        found = gradients(parameters, *examples(BATCH, rng))
        for parameter, gradient, mean, square in zip(
            parameters, found, means, squares, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient**2 - square)
            parameter -= rate * mean / (np.sqrt(square) + 1e-8)
    return parameters


def as_model(parameters: Parameters) -> Model:
    tensors: list[Tensor] = []
    nodes: list[Node] = []

    def tensor(name, shape, type="FLOAT32", data=None):
        tensors.append(Tensor(len(tensors), name, shape, type, data=data))
        return tensors[-1]

    def add(op, x, constants, name, shape, type="FLOAT32", **options):
        operands = [
            tensor(f"{name}/{i}", data.shape, data.dtype.name.upper(), data)
            for i, data in enumerate(constants)
        ]
        nodes.append(Node(0, len(nodes), op, (x, *operands), (tensor(name, shape, type),), options))
        return tensors[-1]

    x = image = tensor("image", (1, SIZE, SIZE, 1))
    for layer, (channels, stride) in enumerate(CONVOLUTIONS):
        shape = (1, x.shape[1] // stride, x.shape[2] // stride, channels)
        options = dict(stride_h=stride, stride_w=stride, fused_activation_function="RELU")
        constants = parameters[2 * layer : 2 * layer + 2]
        x = add("CONV_2D", x, constants, f"conv{layer}", shape, padding="SAME", **options)
    x = add("MEAN", x, [np.int32([1, 2])], "features", (1, x.shape[3]))
    x = add("FULLY_CONNECTED", x, parameters[-2:], "logits", (1, len(NAMES)))
    scores = add("SOFTMAX", x, [], "scores", x.shape, beta=1.0)
    best = add("ARG_MAX", scores, [np.int32([1])], "best", (1,), "INT32", output_type="INT32")
    return Model(
        (Subgraph(tuple(tensors), tuple(nodes), (image,), (scores, best)),),
        (Signature("classify", 0, {"image": 0}, {"scores": scores.index, "best": best.index}),),
        description="Names a light shape on a dark ground",
        metadata={"TFLITE_METADATA": memoryview(metadata())},
    )


def metadata() -> bytes:
    """Says that pixels are divided by 255, and that labels.txt names the scores."""
    b = Builder()
    normalization = b.table({0: b.array([0], "f"), 1: b.array([255], "f")})
    image = b.table({0: b.string("image"), 4: b.tables([b.table({0: ("B", 1), 1: normalization})])})
    labels = b.table({0: b.string("labels.txt"), 2: ("b", 2)})
    scores = b.table({0: b.string("scores"), 6: b.tables([labels])})
    best = b.table({0: b.string("best")})
    subgraph = b.table({2: b.tables([image]), 3: b.tables([scores, best])})
    return b.finish(b.table({0: b.string("shapes"), 3: b.tables([subgraph])}), b"M001")


def with_labels(content: bytes) -> bytes:
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(zipfile.ZipInfo("labels.txt"), "\n".join(NAMES) + "\n")
    return file.getvalue()


def main() -> None:
    rng = np.random.default_rng(2**20)
    content = with_labels(serialize(as_model(train(rng))))
    images, labels = examples(2000, rng)
    best = depute.Interpreter(model_content=content).get_signature_runner()(image=images)["best"]
    print(f"{np.mean(best == labels):.1%} right on {len(labels)} new shapes")
    write_atomically(Path(depute.demo.__file__).with_name("shapes.tflite"), content)


if __name__ == "__main__":
    main()
