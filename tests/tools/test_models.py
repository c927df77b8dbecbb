"""The command that fetches the public models, against a server on loopback."""

import hashlib
import re
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from tests.support.peer import litert, published
from tools.models import __main__ as command
from tools.models.fetch import Source, listed
from tools.models.inputs import arrays, cases

# urllib leaves the body of an HTTP error to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


class Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        if self.path != "/cut":
            return super().do_GET()
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 100\r\n\r\nhalf")
        return None


def sha256(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """`serve(name, content)` publishes a file, and gives its source."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (site := tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        def publish(name, content):
            (site / name).write_bytes(content)
            return Source("MIT", sha256(content), f"http://127.0.0.1:{server.server_port}/{name}")

        yield publish
        server.shutdown()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_only_what_is_absent_or_damaged_is_fetched(serve, folder, capsys):
    (folder / "whole").write_bytes(b"1")
    (folder / "damaged").write_bytes(b"?")
    wanted = {"whole": b"1", "damaged": b"2", "absent": b"3"}
    sources = {name: serve(name, content) for name, content in wanted.items()}
    assert command.fetch_missing(sources, folder) == 0
    assert contents(folder) == wanted
    assert capsys.readouterr().out == "damaged: MIT\nabsent: MIT\n"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("changed", "does not have the SHA-256"), ("gone", "404"), ("cut", "IncompleteRead")],
)
def test_a_bad_download_is_named_and_leaves_nothing(name, cause, serve, folder, capsys):
    good, _ = serve("good", b"right"), serve("changed", b"wrong")
    bad = replace(good, url=good.url.replace("good", name))
    assert command.fetch_missing({"bad": bad, "good": good}, folder) == 1
    assert contents(folder) == {"good": b"right"}
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: bad: ") and bad.url in line and cause in line


def test_the_command_fails_while_a_file_is_missing(serve, folder, monkeypatch):
    bad = replace(serve("a", b"1"), sha256=sha256(b"2"))
    monkeypatch.setattr(command, "listed", lambda: {"a": bad})
    with pytest.raises(SystemExit, match="1 of 1 files are missing"):
        command.main([str(folder)])


def test_a_folder_that_cannot_be_made(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "listed", dict)
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="could not write in"):
        command.main([str(tmp_path / "file")])


@pytest.mark.slow
def test_a_file_in_a_wheel(folder, tmp_path, monkeypatch, capsys):
    with zipfile.ZipFile(tmp_path / "zoo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("zoo/a.tflite", b"model")
        wheel.writestr("zoo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: zoo\nVersion: 1")
        wheel.writestr("zoo-1.dist-info/WHEEL", "Wheel-Version: 1.0")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    source = Source("MIT", sha256(b"model"), wheel="zoo==1", path="zoo/a.tflite")
    assert command.fetch_missing({"a": source, "b": replace(source, wheel="zoo==2")}, folder) == 1
    assert contents(folder) == {"a": b"model"}
    assert "could not download zoo==2" in capsys.readouterr().err


def test_every_source_is_pinned():
    for source in listed().values():
        assert re.search(r"^https://.*/[0-9a-f]{40}/|==", source.url or source.wheel), source


def test_the_list_has_the_models_that_the_tests_use():
    found = {path.name: sha256(path.read_bytes()) for path in published("").glob("*.tflite")}
    assert found == {name: s.sha256 for name, s in listed().items() if name.endswith(".tflite")}


@pytest.mark.slow
def test_litert_gives_the_known_answers_for_the_inputs_that_are_made(folder):
    for name in listed():
        if name.endswith(".cc"):  # not every copy of the inputs keeps these
            values = np.load(published(f"inputs/{name.removesuffix('.cc')}_int8.npy"))
            (folder / name).write_text(f"char a[] = {{\n{str(values[0].tolist())[1:-1]},\n}};")
        else:
            (folder / name).symlink_to(published(f"inputs/{name}"))
    made = arrays(folder)
    for case in cases():
        it = litert(published(f"{case['model']}.tflite").read_bytes(), "BUILTIN")
        it.allocate_tensors()
        it.set_tensor(it.get_input_details()[0]["index"], made[case["input"].removesuffix(".npy")])
        it.invoke()
        outputs = [it.get_tensor(detail["index"]) for detail in it.get_output_details()]
        detects = "detection" in case["read_from"]
        assert (outputs[1][0, 0] if detects else outputs[0].argmax()) == case["top1"], case
