"""Damage is reported, the limits hold, and the rest is still traced."""

import gzip
import io
import os
import random
import tarfile
import tempfile
import time
import zipfile
from functools import partial

import pytest

from depute.trace import limits
from depute.trace.formats import python, sandbox
from depute.trace.formats.sandbox import Damaged
from tests.support.android import APPLICATION, library, rows, zipped

USER = {"app/src/main/Main.java": "import ai.onnxruntime.OrtSession;"}
ELF = b"\x7fELF"


def causes(found):
    return dict(rows(found["problems"], "file", "cause"))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.apk", b"", "it is empty"),
        ("a.apk", b"<html>", "not a zip archive"),
        ("a.aar", zipped({"a": "b"})[:-10], "damaged archive"),
        ("a.so", ELF + bytes(10), "damaged"),
        ("a.so", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.dex", b"dex\n035\0", "damaged"),
        ("a.txt", b"hello", "not a folder, an APK"),
    ],
)
def test_a_file_with_nothing_to_read(trace, name, content, cause):
    trace.write({name: content})
    message = trace.error(name)
    assert message.startswith(f"depute: {name}: ") and cause in message


def test_bad_arguments(trace):
    assert trace.error("absent") == "depute: absent: no such file or folder"
    assert "it has no Gradle build" in trace.error(".")
    trace.write(USER | {"a.jar": zipped({})})
    os.mkfifo("pipe.so")
    assert trace.error("pipe.so") == "depute: pipe.so: not a folder or a plain file"
    assert trace.error(".", "--artifact", "b.aar") == "depute: b.aar: no such file or folder"
    assert trace.error(".", "--source", "a.jar") == "depute: a.jar: not a folder"
    assert "the source of no engine" in trace.error(".", "--source", "app")
    assert "No such file" in trace.error(".", "--html", "absent/report.html")
    assert "would take the place" in trace.error("a.jar", "--html", "a.jar")


def test_the_rest_is_still_traced(trace, chat_dex, brain):
    good = {"classes.dex": chat_dex, "lib/libbrain.so": brain}
    bad = {
        "classes2.dex": chat_dex[:200],
        "lib/libcut.so": brain[:1000],
        "assets/inner.jar": zipped({"a": "b"})[:40],
        "A.class": b"\xca\xfe\xba\xbe" + bytes(7),
    }
    found = trace.of({"a.apk": zipped(bad | good)}, "a.apk")
    assert [*causes(found)] == [f"a.apk!/{name}" for name in bad]
    assert all(cause.startswith("damaged") for cause in causes(found).values())
    assert rows(found["natives"], "bound") == [True, True]
    assert "could not read a.apk!/classes2.dex: damaged" in trace.text("a.apk")


def test_a_damaged_script_or_catalog(trace):
    files = {"gradle/libs.versions.toml": "[libraries", "build.gradle": "(" * 200}
    found = trace.of_app("api 'a.b:c:1'", USER | files)
    assert causes(found)["gradle/libs.versions.toml"].startswith("not valid TOML")
    assert causes(found)["build.gradle"] == "line 1: brackets nest over 100 deep"
    assert rows(found["dependencies"], "coordinate") == ["a.b:c:1"]


@pytest.mark.parametrize(
    ("reader", "fate"), [(os.abort, "crashed"), (partial(time.sleep, 60), "took over 0.1 s")]
)
def test_a_parser_that_dies_or_hangs_costs_one_file(monkeypatch, reader, fate):
    with monkeypatch.context() as patch, pytest.raises(Damaged, match=f"its parser {fate}"):
        patch.setattr(limits, "PARSER_SECONDS", 10 if reader is os.abort else 0.1)
        sandbox.read(reader, 0)
    assert sandbox.read(python.read, 0, "class Next: ...") == [("Next", 1, 1)]


def nested(depth):
    return zipped({"a.jar": nested(depth - 1)}) if depth else zipped({})


def long_name():
    """A tar file whose first header claims a name of 4 GiB."""
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 2**32
    return gzip.compress(header.tobuf(tarfile.GNU_FORMAT))


@pytest.mark.parametrize(
    ("make", "lowered", "cause"),
    [
        (lambda: nested(5), {}, "archives nest over 5 deep"),
        (lambda: zipped({"a.so": ELF + bytes(17 * 2**20)}), {}, "over 200 times its size"),
        (long_name, {}, "over 200 times its size"),
        (lambda: zipped({"a.so": ELF}, zipfile.ZIP_BZIP2), {}, "that Android does not read"),
        (lambda: zipped(dict.fromkeys("abcde", "")), {"FILES": 4}, "limit of 4 files"),
        (lambda: zipped({"a.so": ELF * 9}), {"MEMBER_BYTES": 10}, "for its kind"),
        (lambda: zipped({"a.so": ELF * 9}), {"UNPACKED_BYTES": 10}, "GiB unpacked"),
    ],
    ids="depth ratio tar method count member total".split(),
)
def test_limits(trace, monkeypatch, make, lowered, cause):
    for name, value in lowered.items():
        monkeypatch.setattr(limits, name, value)
    trace.write({"a.apk": make()})
    assert cause in trace.error("a.apk")


def test_members_that_keep_to_the_ratio_one_by_one(trace, monkeypatch):
    monkeypatch.setattr(limits, "ANY_RATIO_BELOW", 2**20)
    inner = zipped({f"{i}.jar": b"PK" + bytes(2**19) for i in range(5)})
    files = {"a.apk": zipped({"inner.jar": inner, "m.gguf": "GGUF"})}
    assert "over 200 times" in causes(trace.of(files, "a.apk"))["a.apk!/inner.jar!/4.jar"]


def test_nothing_is_written_or_left_behind(trace, monkeypatch, tmp_path):
    content, scratch = library("int x = 1;"), tmp_path / "scratch"
    names = "../../up.so", f"{tmp_path}/absolute.so"
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name in names:
            (header := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(header, io.BytesIO(content))
    trace.write({"a.apk": zipped(dict.fromkeys(names, content)), "a.tgz": packed.getvalue()})
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    before = sorted(tmp_path.rglob("*"))
    assert rows(trace("a.apk", "a.tgz")["libraries"], "name") == ["up.so", "absolute.so"] * 2
    assert sorted(tmp_path.rglob("*")) == before


def test_nothing_leads_out_of_the_tree(trace, brain):
    outside = {
        "../home/Secret.java": "import org.tensorflow.lite.Interpreter;",
        "../home/secret.gradle": "dependencies { api 'secret:secret:1' }",
        "../home/build.gradle": "dependencies { api 'secret:secret:2' }",
        "../home/CMakeLists.txt": "find_package(secret)",
        "../home/engine.aar": zipped({"libsecret.so": brain}),
    }
    project = {
        "settings.gradle": "include ':app', ':far'\nproject(':far').projectDir = file('../home')",
        "app/build.gradle": f"""{APPLICATION}
            apply from: '../../home/secret.gradle'
            android {{
                sourceSets {{ main {{ java.srcDir '../../home' }} }}
                externalNativeBuild {{ cmake {{ path '../../home/CMakeLists.txt' }} }}
            }}
            dependencies {{ api files('../../home/engine.aar') }}""",
    }
    folder = trace.write(outside | project | USER) / "app/src/main"
    (folder / "far").symlink_to(trace.home)
    (folder / "Far.java").symlink_to(trace.home / "Secret.java")
    (folder / "round").symlink_to(folder.parent)
    (folder / "itself").symlink_to("itself")
    found = trace(".")
    assert rows(found["engines"], "name") == ["ONNX Runtime"] and found["libraries"] == []
    assert rows(found["dependencies"], "coordinate", "artifact") == [
        ("../../home/engine.aar", None)
    ]
    assert {"app/src/main/far", "app/src/main/Far.java", "../home/secret.gradle"} < {*causes(found)}


def test_no_script_is_run(trace):
    files = {"gradlew": "#!/bin/sh\ntouch ran", "build.gradle": "'touch ran'.execute()"}
    (trace.write(files) / "gradlew").chmod(0o755)
    assert trace.of_app("", USER)["engines"] and not os.path.exists("ran")


@pytest.mark.parametrize(
    ("script", "cmake"),
    [
        ("def a = 'aa'\n" + "a = a + a\n" * 60, ""),
        ("def a = [1]\n" + "a = [a, a]\n" * 60 + "dependencies { api a; api property(a) }", ""),
        ("apply from: 'build.gradle'", "add_subdirectory(.)"),
        ("", "function(f)\nf()\nf()\nendfunction()\nf()"),
        ("", "set(a aa)\n" + "set(a ${a}${a})\n" * 60),
    ],
    ids="text list cycle recursion variable".split(),
)
def test_scripts_that_never_end(trace, monkeypatch, script, cmake):
    monkeypatch.setattr(limits, "VALUE_LENGTH", 1000)
    native = "\nandroid { externalNativeBuild { cmake { path 'CMakeLists.txt' } } }"
    found = trace.of(USER | {"build.gradle": script + native, "CMakeLists.txt": cmake})
    assert rows(found["engines"], "name") == ["ONNX Runtime"]
    assert [*causes(found)] == (["CMakeLists.txt"] if cmake else [])


def mutated(content, rng):
    """Most changes are near an end, where the headers and the tables are."""
    changed = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(4, min(len(content), rng.choice([200, 2000, len(content)])))
        at = rng.choice([at, at, len(content) - at])
        new = rng.choice([rng.randbytes(1), b"\0", b"\xff\xff\xff\x7f", b"\xff" * 4])
        changed[at : at + len(new)] = new
    return bytes(changed[: rng.randrange(4, len(content))] if rng.random() < 0.1 else changed)


@pytest.mark.parametrize("suffix", ["dex", "class", "so", "aar"])
def test_fuzzed_binaries(trace, request, compiled, chat_dex, brain, suffix):
    code = compiled["org/pytorch/executorch/extension/llm/LlmModule.class"]
    archive = zipped({"classes.jar": zipped({"A.class": code}), "a.dex": chat_dex})
    seed = {"dex": chat_dex, "class": code, "so": brain, "aar": archive}[suffix]
    rng, count = random.Random(suffix), 40 * request.config.getoption("--effort")
    found = trace.of(USER | {f"{i}.{suffix}": mutated(seed, rng) for i in range(count)})
    assert "ONNX Runtime" in rows(found["engines"], "name")
    assert 0 < len({file.partition("!")[0] for file in causes(found)}) < count
    assert "could not read" in trace.text(".", "--all", "--html", "../report.html")
