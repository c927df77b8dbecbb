"""What pyproject.toml asks for on systems other than this one."""

import re
import shlex

import pytest
from packaging.requirements import Requirement

from tests.support.environments import uv
from tests.support.peer import ROOT

tomli = pytest.importorskip("tomli")
PROJECT = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]

PI = "#1 SMP PREEMPT Debian 1:6.6.74-1+rpt1 (2025-01-27)"
# sys_platform, platform_machine, Python, platform_release, platform_version
WITH_SIMD = {
    "Ubuntu": ("linux", "x86_64", "3.10", "6.8.0-51-generic", "#52-Ubuntu SMP PREEMPT_DYNAMIC"),
    "Amazon Linux on Arm": ("linux", "aarch64", "3.15", "6.1.112-124.190.amzn2023.aarch64", "#1"),
    "WSL": ("linux", "x86_64", "3.12", "5.15.167.4-microsoft-standard-WSL2", "#1 SMP"),
    "Raspberry Pi 5": ("linux", "aarch64", "3.11", "6.6.74+rpt-rpi-2712", PI),
    "Apple silicon": ("darwin", "arm64", "3.14", "24.1.0", "Darwin Kernel Version 24.1.0"),
    "Intel Mac": ("darwin", "x86_64", "3.13", "23.6.0", "Darwin Kernel Version 23.6.0"),
    "Windows": ("win32", "AMD64", "3.13", "11", "10.0.26100"),
    "Windows Server": ("win32", "AMD64", "3.12", "2022Server", "10.0.20348"),
    "Windows on Arm": ("win32", "ARM64", "3.12", "11", "10.0.26100"),
}
WITHOUT = {
    "Alpine": ("linux", "x86_64", "3.12", "6.12.13-0-virt", "#1-Alpine SMP PREEMPT_DYNAMIC"),
    "Termux": ("android", "aarch64", "3.13", "14", "#1 SMP PREEMPT"),
    "older Termux": ("linux", "aarch64", "3.12", "5.10.198-android12-9-g1a2b3c", "#1 SMP PREEMPT"),
    "32-bit Pi": ("linux", "armv7l", "3.11", "6.6.74+rpt-rpi-v7", PI),
    "32-bit Pi, 64-bit kernel": ("linux", "aarch64", "3.11", "6.6.74+rpt-rpi-v8", PI),
    "older 32-bit Pi, 64-bit kernel": ("linux", "aarch64", "3.11", "6.1.21-v8+", "#1642 SMP"),
    "Intel Mac, new Python": ("darwin", "x86_64", "3.14", "23.6.0", "Darwin Kernel Version"),
    "Windows on Arm, old Python": ("win32", "ARM64", "3.11", "10", "10.0.26100"),
    "FreeBSD": ("freebsd14", "amd64", "3.11", "14.1-RELEASE", "FreeBSD 14.1-RELEASE"),
}


def asked_for(name, system, extra=None):
    keys = "sys_platform", "platform_machine", "python_version", "platform_release"
    there = dict(zip((*keys, "platform_version"), (WITH_SIMD | WITHOUT)[system], strict=True))
    texts = PROJECT["dependencies"] + PROJECT["optional-dependencies"].get(extra, [])
    named = [each for each in map(Requirement, texts) if each.name == name]
    return [each.specifier for each in named if not each.marker or each.marker.evaluate(there)]


@pytest.mark.parametrize("system", WITH_SIMD | WITHOUT)
def test_llvmlite_is_required_only_where_it_has_a_wheel(system):
    assert len(asked_for("llvmlite", system)) == (system in WITH_SIMD)
    assert asked_for("llvmlite", system, extra="simd")


@pytest.mark.parametrize("system", ["Termux", "older Termux", "Ubuntu"])
def test_android_gets_a_typer_that_needs_no_rust(system):
    assert all("0.29.5" in each for each in asked_for("typer", system)) == (system == "Ubuntu")


def test_the_manual_lists_all_that_is_needed_without_llvmlite():
    page = (ROOT / "docs" / "platforms.md").read_text()
    listed = shlex.split(re.search(r"^pip install --no-deps \.\n(.*)", page, re.MULTILINE)[1])[2:]
    needed = [each for each in map(Requirement, PROJECT["dependencies"]) if not each.marker]
    assert {Requirement(each).name for each in listed} == {each.name for each in needed}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "python", "some"),
    [
        ("x86_64-manylinux_2_36", "3.10", "llvmlite coremltools"),
        ("x86_64-manylinux_2_36", "3.14", "llvmlite"),
        ("aarch64-manylinux_2_36", "3.12", "llvmlite"),
        ("aarch64-apple-darwin", "3.13", "llvmlite coremltools"),
        ("aarch64-apple-darwin", "3.14", "llvmlite"),
        ("x86_64-apple-darwin", "3.13", "llvmlite coremltools"),
        ("x86_64-apple-darwin", "3.14", ""),
        ("x86_64-pc-windows-msvc", "3.14", "llvmlite"),
        ("aarch64-pc-windows-msvc", "3.12", "llvmlite"),
    ],
)
def test_all_that_developers_need_has_a_wheel(platform, python, some, monkeypatch):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")
    there = "--python-platform", platform, "--python-version", python, "--only-binary", ":all:"
    found = uv("pip", "compile", "--quiet", *there, "--extra", "dev", "pyproject.toml")
    assert {*re.findall(r"^(llvmlite|coremltools)==", found, re.MULTILINE)} == {*some.split()}
