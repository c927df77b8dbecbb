"""Builds the parts of Android apps, with the real tools. Tests skip without them."""

import io
import platform
import shutil
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support.environments import call

ABI = {"x86_64": "x86_64", "aarch64": "arm64-v8a"}.get(platform.machine())
APPLICATION = 'plugins { id("com.android.application") }\n'

_QUICK_JVM = "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def write(folder, files):
    """A text is dedented, and starts on its second line if the first is empty."""
    for name, content in files.items():
        if isinstance(content, str):
            content = dedent(content).removeprefix("\n").encode()
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return stream.getvalue()


def commit(folder, *tags):
    """Makes a repository of it, and returns the commit."""
    git = tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.com"
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        call(*git, *arguments, cwd=folder)
    for tag in tags:
        call(*git, "tag", "-m", tag, tag, cwd=folder)
    return call(*git, "rev-parse", "HEAD", cwd=folder).strip()


def pin(folder, path, at):
    """Records a submodule's commit, as in a clone that has not fetched it."""
    call(tool("git"), "init", cwd=folder)
    call("git", "update-index", "--add", "--cacheinfo", f"160000,{at},{path}", cwd=folder)


@cache
def library(source, *flags, needs=(), page=16384):
    """From C. It needs no library of this machine, as one for Android would not."""
    if platform.system() != "Linux":
        pytest.skip("the C compiler here does not write ELF")
    common = tool("cc"), "-shared", "-fPIC", "-nostdlib", "-w", "-Wl,-z,noseparate-code"
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name), {"main.c": source, "empty.c": ""})
        for each in needs:
            call(*common, f"-Wl,-soname,{each}", "-o", each, "empty.c", cwd=folder)
        own = f"-Wl,-z,max-page-size={page},--no-as-needed", *flags, "main.c", *needs
        call(*common, *own, "-o", "out.so", cwd=folder)
        return (folder / "out.so").read_bytes()


def classes(sources):
    """Class files by their paths, from Java."""
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name), sources)
        options = *(f"-J{each}" for each in _QUICK_JVM), "-encoding", "UTF-8", "-proc:none"
        call(tool("javac"), *options, "-d", "out", *sources, cwd=folder)
        paths = sorted((folder / "out").rglob("*.class"))
        return {p.relative_to(folder / "out").as_posix(): p.read_bytes() for p in paths}


def dex(*sources):
    """From classes in smali."""
    with tempfile.TemporaryDirectory() as name:
        folder = write(Path(name), {f"{i}.smali": each for i, each in enumerate(sources)})
        options = f"JAVA_TOOL_OPTIONS={' '.join(_QUICK_JVM)}"
        call("env", options, tool("smali"), "assemble", "-j", 1, "-o", "out.dex", ".", cwd=folder)
        return (folder / "out.dex").read_bytes()


def rows(items, *fields):
    """Those fields of each item of a report's list."""
    return [tuple(each[f] for f in fields) if fields[1:] else each[fields[0]] for each in items]
