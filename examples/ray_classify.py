"""Classifies a folder of images with Ray Data. The interpreter is pickled to each worker.

pip install "ray[data]"
python examples/ray_classify.py MODEL.tflite FOLDER LABELS.txt
"""

import sys
from pathlib import Path

import ray

import depute


class Classifier:
    def __init__(self, interpreter, labels):
        self.interpreter, self.labels = interpreter, labels

    def __call__(self, row):
        """For a model that takes uint8 pixels."""
        scores = self.interpreter(row["image"][None])
        return {"path": row["path"], "label": self.labels[scores.argmax()]}


def classify(model, folder, labels):
    interpreter = depute.Interpreter(model)
    _, height, width, _ = interpreter.get_input_details()[0]["shape"].tolist()
    images = ray.data.read_images(folder, size=(height, width), mode="RGB", include_paths=True)
    names = Path(labels).read_text().splitlines()
    return images.map(Classifier, fn_constructor_args=(interpreter, names))


if __name__ == "__main__":
    for row in classify(*sys.argv[1:]).iter_rows():
        print(row["path"], row["label"], sep="\t")
