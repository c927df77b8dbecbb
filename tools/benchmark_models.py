# /// script
# requires-python = ">=3.11,<3.13"
# dependencies = ["tensorflow-cpu==2.22.*"]
# ///
"""Builds the `keras_` benchmark models, in float32 and in int8, with TensorFlow's converter.

Their weights are random, so they can show speed, and never accuracy.
"""

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

NETWORKS = {
    "efficientnet_b0": keras.applications.EfficientNetB0,
    "inception_v3": keras.applications.InceptionV3,
    "mobilenet_v2": keras.applications.MobileNetV2,
    "resnet_50": keras.applications.ResNet50,
}


def untrained(name: str) -> tuple[keras.Model, np.ndarray]:
    """The network at its usual image size with a batch of one, and images to calibrate it on."""
    keras.utils.set_random_seed(0)
    network = NETWORKS[name](weights=None, classifier_activation=None)
    shape = network.input_shape[1:]
    images = np.random.default_rng(0).uniform(-1, 1, (4, *shape)).astype(np.float32)
    # With its initial statistics, batch normalisation lets the activations die out or blow up,
    # and 8-bit scales would then be unlike any real model's. So it adopts those of these images.
    for layer in network.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    network(images, training=True)
    return keras.Sequential([keras.Input(shape, batch_size=1), network]), images


def converted(model: keras.Model, images: np.ndarray, precision: str) -> bytes:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if precision == "int8":
        converter.representative_dataset = lambda: ([image[None]] for image in images)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.int8
        converter.inference_output_type = tf.int8
    return converter.convert()


def main() -> None:
    default = Path(__file__).parents[1] / "models" / "benchmark"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=default)
    parser.add_argument("--only", action="append", choices=NETWORKS, help="build just this one")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.only or NETWORKS:
        model, images = untrained(name)
        for precision in ("f32", "int8"):
            path = arguments.folder / f"keras_{name}_{precision}.tflite"
            draft = path.with_suffix(
                ".tmp"
            )  # depute, and its atomic writer, are not installed here
            draft.write_bytes(converted(model, images, precision))
            print(draft.replace(path))


if __name__ == "__main__":
    main()
