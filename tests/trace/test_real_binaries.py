"""Engines as they are shipped, from five npm packages."""

import hashlib
import os
import re
import resource
import shutil
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import pytest

from depute.trace.formats import sandbox
from tests.support.android import dex, rows, tool, write
from tests.support.environments import call
from tests.support.peer import ROOT

pytestmark = pytest.mark.slow

DOWNLOADS = Path(os.environ.get("DEPUTE_TEST_PACKAGES", ROOT / "build" / "npm"))
NEWER, OLDER = "react-native-executorch@0.9.3", "react-native-executorch@0.5.15"
ONNX, LLAMA = "com.github.asus4.onnxruntime@0.4.9", "llama.rn@0.9.7"
MLC = "@react-native-ai/mlc@0.12.0"
SHA256 = {
    NEWER: "70a20a865b82f47ac46c82711d93c2038cf99eccbb9b287494219063f2217622",
    OLDER: "994da3030406ef2f9ffee06061c9f8bdf995b01385f8c2b46d77da2e28501d10",
    ONNX: "e59788788818fdde1b2e522e766a21ba0f7d8391de55737abf81e32cc801785d",
    LLAMA: "cd8a60bf9da0eb9eefe7727ea7dc5c125646a76535720dce8d305af296ad2bf1",
    MLC: "16fb86fa00c3e26ba580273ee7d0d35b157057cb267144ba6ad299824579947e",
}


def tarball(package, scratch):
    path = DOWNLOADS / f"{SHA256[package]}.tgz"
    if not path.exists():
        name = call(tool("npm"), "pack", "--silent", "--ignore-scripts", package, cwd=scratch)
        DOWNLOADS.mkdir(parents=True, exist_ok=True)
        Path(shutil.move(scratch / name.strip(), path.with_suffix(f".{os.getpid()}"))).replace(path)
    assert hashlib.sha256(path.read_bytes()).hexdigest() == SHA256[package]
    return path


def cpu_seconds():
    """Of this process and of the parsers', which counts once it has ended."""
    sandbox.close()
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(each.ru_utime + each.ru_stime for each in usages)


def promptly(trace, path):
    """Time on the CPU stands for time on the clock, which other tests would add to."""
    start = cpu_seconds()
    found = trace(path)
    assert cpu_seconds() - start < 10 and found["problems"] == []
    return found


@pytest.fixture
def traced(trace, tmp_path):
    def run(package):
        call("tar", "xzf", tarball(package, tmp_path), cwd=tmp_path)
        return promptly(trace, tmp_path / "package")

    yield run
    shutil.rmtree(tmp_path / "package", ignore_errors=True)


def pages(found, start):
    own = [e for e in found["libraries"] if e["name"].startswith(start) and e["for_android"]]
    return Counter(rows(own, "abi", "alignment"))


def engines(found):
    return rows(found["engines"], "name", "in_use", "backends")


@pytest.mark.parametrize(
    ("package", "bindings", "backends", "alignment"),
    [
        (NEWER, {"export": 5, "fbjni": 30}, ["XNNPACK", "Vulkan"], 16384),
        (OLDER, {"fbjni": 16}, ["XNNPACK"], 4096),
    ],
    ids=["newer", "older"],
)
def test_executorch(traced, package, bindings, backends, alignment):
    found = traced(package)
    own = [each for each in found["natives"] if "classes.jar" in each["file"]]
    assert Counter(rows(own, "binding")) == bindings
    assert set(rows(own, "library")) == {"libexecutorch.so"}
    assert engines(found) == [("ExecuTorch", True, backends)]
    assert pages(found, "libexecutorch") == {("arm64-v8a", alignment): 1, ("x86_64", alignment): 1}
    assert pages(found, ("libcpuinfo", "libpthreadpool")) == {("arm64-v8a", 16384): 2}
    compiled_in = {hop["symbol"] for hop in found["engines"][0]["hops"] if hop["compiled_in"]}
    assert {"custom_sdpa_out", "update_cache_out"} <= compiled_in
    assert "libfbjni.so is not here, and is needed by libexecutorch.so" in found["warnings"]


def test_onnx_runtime(traced):
    found = traced(ONNX)
    assert Counter(rows(found["natives"], "library")) == {
        "libonnxruntime4j_jni.so": 171,
        "libonnxruntime.so": 8,
    }
    assert engines(found) == [("ONNX Runtime", True, ["CPU", "NNAPI", "XNNPACK", "WebGPU"])]
    assert found["engines"][0]["version"] == "1.29.0"
    abis = "arm64-v8a", "armeabi-v7a", "x86", "x86_64"
    assert pages(found, "libonnxruntime") == {(abi, 16384): 2 for abi in abis}
    assert {e["jni_exports"] for e in found["libraries"] if "4j_jni" in e["name"]} == {172}


def test_llama_cpp(traced):
    found = traced(LLAMA)
    assert engines(found) == [("llama.cpp", True, ["CPU", "OpenCL", "Hexagon"])]
    assert pages(found, "librnllama") == {("arm64-v8a", 16384): 7, ("x86_64", 16384): 2}
    assert set(rows(found["libraries"], "jni_exports", "jni_onload")) == {(0, False)}
    assert not any(each["found"] for each in found["loads"] if "_jni" in each["library"])
    several = [each["name"] for each in found["libraries"] if each["backends"][1:]]
    assert several == ["librnllama_v8_2_dotprod_i8mm_hexagon_opencl.so"]
    htp = [each for each in found["libraries"] if "htp" in each["name"]]
    assert rows(htp, "abi", "alignment") == [("hexagon", 4096)] * 5
    hops = {hop["role"]: (hop["file"], hop["line"]) for hop in found["engines"][0]["hops"]}
    assert (hops["mha"], hops["ffn"]) == (
        ("cpp/llama-graph.cpp", 1400),
        ("cpp/llama-graph.cpp", 757),
    )


def test_mlc(traced):
    found = traced(MLC)
    (unbound,) = (each for each in found["natives"] if not each["bound"])
    assert len(found["natives"]) == 25
    assert unbound["name"] == "tvmSynchronize" and "mangled" in unbound["note"]
    assert engines(found) == [("MLC-LLM", True, ["CPU", "OpenCL"])]
    assert pages(found, "lib") == {("arm64-v8a", 16384): 1}


def as_smali(jar):
    """Its classes' natives, as `javap` reads them."""
    names = [name[:-6] for name in zipfile.ZipFile(jar).namelist() if name.endswith(".class")]
    listings = call(tool("javap"), "-p", "-s", "-cp", jar, *names).split("\n}\n")
    for name, listing in zip(names, listings, strict=False):
        methods = re.findall(r" native .*?(\w+)\(.*\n +descriptor: (.*)", listing)
        body = "".join(f".method native {''.join(each)}\n.end method\n" for each in methods)
        yield f".class L{name};\n.super Ljava/lang/Object;\n{body}"


MAIN = """
    .class Lcom/acme/Main;
    .super Ljava/lang/Object;
    .method static start()V
        .registers 1
        const-string v0, "renamed"
        invoke-static {v0}, Ljava/lang/System;->loadLibrary(Ljava/lang/String;)V
        new-instance v0, Lorg/pytorch/executorch/extension/llm/LlmModule;
        return-void
    .end method"""


def test_an_apk_with_the_library_renamed(trace, tmp_path):
    wanted = {
        "package/android/libs/classes.jar": "classes.jar",
        "package/third-party/android/libs/executorch/arm64-v8a/libexecutorch.so": (
            "raw/lib/arm64-v8a/librenamed.so"
        ),
    }
    with tarfile.open(tarball(NEWER, tmp_path)) as archive:
        files = {wanted[m.name]: archive.extractfile(m).read() for m in archive if m.name in wanted}
    folder = write(trace.folder, files | {"AndroidManifest.xml": '<manifest package="com.acme"/>'})
    write(folder, {"raw/classes.dex": dex(MAIN, *as_smali(folder / "classes.jar"))})
    call(tool("aapt"), "package", "-M", "AndroidManifest.xml", "-F", "a.apk", "raw", cwd=folder)
    found = promptly(trace, "a.apk")
    assert Counter(rows(found["natives"], "binding", "library")) == {
        ("export", "librenamed.so"): 5,
        ("fbjni", "librenamed.so"): 30,
    }
    assert engines(found) == [("ExecuTorch", True, ["XNNPACK", "Vulkan"])]
    assert pages(found, "lib") == {("arm64-v8a", 16384): 1}
    assert rows(found["app_code"], "file") == ["a.apk!/classes.dex!/com.acme.Main"]
