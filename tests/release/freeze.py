"""Makes the files in `stored/`, with whichever depute is imported.

    PYTHONPATH=RELEASE/src python -m tests.release.freeze tests/release/stored/COMMIT

Use NumPy 1.26, whose pickles every later NumPy loads. The files are never made again: a new
format gets a new folder.
"""

import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import depute
from depute.model.write import serialize
from tests.release import app, choices, pickles
from tests.release.pickles import plain
from tests.release.runs import TRACE, Depute
from tests.support.peer import litert


def tensors(interpreter, details):
    return [plain(interpreter.get_tensor(each["index"])) for each in details]


def halfway(g, shape=None, **arguments):
    """An interpreter between two runs, and what LiteRT holds before and after the second."""
    ours, theirs = g.open(**arguments), litert(g.content(), "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    if shape:
        ((tensor, values),) = g.feeds.items()
        g.feeds[tensor] = g.rng.uniform(-2, 2, shape).astype(values.dtype)
    for interpreter in (ours, theirs):
        if shape:
            interpreter.resize_tensor_input(tensor.index, shape)
        g.run(interpreter)
    expected = dict(outputs=tensors(theirs, theirs.get_output_details()))
    for tensor, values in g.feeds.items():
        for interpreter in (ours, theirs):
            interpreter.set_tensor(tensor.index, np.flip(values).copy())
    expected["inputs"] = tensors(theirs, theirs.get_input_details())
    theirs.invoke()
    return ours, expected | dict(next_outputs=tensors(theirs, theirs.get_output_details()))


def freeze_pickles(folder):
    folder.mkdir(parents=True)

    def save(name, value):
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))

    made = {name: halfway(build()) for name, build in pickles.MODELS.items()}
    made["lstm-on-reference"] = halfway(pickles.lstm("FLOAT32"), delegates="reference")
    made["resized"] = halfway(pickles.layers(), [4, 3], delegates=["simd", "reference"])
    settings = dict(num_threads=3, strict=True, experimental_preserve_all_tensors=True)
    made["settings"] = halfway(pickles.layers(), **settings)
    for name, (interpreter, _) in made.items():
        save(name, interpreter)
    lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, (_, each) in made.items())
    (folder / "litert.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    interpreter = pickles.layers().open()
    interpreter.resize_tensor_input(0, [5, 3])
    save("unallocated", interpreter)

    interpreter = depute.Interpreter(model_content=serialize(pickles.two_signatures()))
    interpreter.get_signature_runner("other")(x=-np.arange(6, dtype="f").reshape(2, 3))
    save("signatures", interpreter)

    save("outputs", pickles.two_outputs().open()([-1, 2]))

    g = pickles.addition()
    for name, make in pickles.INSTANCES.items():
        delegate = make()
        save(f"with-{name}", (g.open(delegates=delegate, strict=True), delegate))
    factories = pickles.factories()
    save("factories", (g.open(delegates=[*factories.values()], strict=True), factories))


def freeze_choices(folder, command):
    command.save("model.tflite", choices.model())
    for machine in choices.MACHINES:
        code = f"from tests.release.choices import tune; tune({machine!r}, 'model.tflite')"
        command.python("-c", code)
    shutil.copytree(command.folder / "choices", folder)
    shutil.copy(command.folder / "model.tflite", folder)


def freeze_trace(folder, command):
    folder.mkdir()
    (folder / "app.zip").write_bytes(app.content())
    shutil.unpack_archive(folder / "app.zip", command.folder)
    (report,) = command(TRACE)
    (folder / "report.json").write_text(json.dumps(report, indent=2) + "\n")


def main(folder):
    with tempfile.TemporaryDirectory() as scratch:
        command = Depute(Path(scratch))
        freeze_choices(folder / "choices", command)
        freeze_trace(folder / "trace", command)
        os.chdir(scratch)
        pickles.build_vendor(Path(scratch))
        freeze_pickles(folder / "pickles")
        os.chdir(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
