import json

import numpy as np
import pytest
from PIL import Image

from depute.cli import main
from depute.demo import model_content
from depute.demo.shapes import draw


class Command:
    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, *arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = self.capsys.readouterr()
        assert ended.value.code == status, err
        assert not (out if status else err)
        return err if status else out

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def error(self, *arguments):
        (only_line,) = self(*arguments, status=2).splitlines()
        return only_line


@pytest.fixture
def depute(capsys, tmp_path, monkeypatch):
    """The command, in a folder with shapes.tflite, star.png and cross.png."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shapes.tflite").write_bytes(model_content())
    for name in ("star", "cross"):
        picture = Image.fromarray(np.uint8(draw(name, np.random.default_rng(1)) * 255))
        picture.resize((96, 96)).convert("RGB").save(f"{name}.png")
    return Command(capsys)
