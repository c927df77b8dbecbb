"""Everything that a build declares, whichever tool it is declared to, and whose engine it is."""

import re
from pathlib import PurePosixPath

from depute.trace.engines import Engine, built_as, engines, matches, named
from depute.trace.project.gradle import is_for_tests
from depute.trace.project.layout import Layout
from depute.trace.report import Dependency

# Packages that come with the NDK or with CMake.
_TOOLCHAIN = {"threads", "openmp", "git", "python", "python3", "pkgconfig", "zlib", "vulkan"}


def declared(layout: Layout) -> list[Dependency]:
    found = []
    for module in layout.modules:
        for each in module.dependencies:
            if not module.is_shipped:
                each.active, each.condition = False, f"no app depends on {module.name}"
            if each.kind == "file":
                each.version = version_in(PurePosixPath(each.coordinate).name)
            found.append(each)
    folders = {str(folder): engine for engine, folder in layout.engine_sources.items()}
    for outside in dict.fromkeys(layout.native.outside):
        if outside.name.lower() not in _TOOLCHAIN:
            each = Dependency(
                outside.name, "cmake", outside.declared.file or "", outside.declared.line
            )
            each.configuration = outside.declared.what.partition("(")[0]
            last = PurePosixPath(outside.where).name.removesuffix(".git").removesuffix(".so")
            engine = folders.get(outside.where) or built_as(outside.name)
            engine = engine or built_as(last.removeprefix("lib"))
            where = outside.where.removeprefix(str(layout.tree.boundary))
            each.version, each.engine = (
                outside.version or version_in(where),
                engine.name if engine else None,
            )
            found += [each] * (each not in found)
    for submodule in layout.submodules:
        built = [
            each
            for each in layout.native.outside
            if f"{each.where}/".startswith(f"{submodule.folder}/")
        ]
        if built or submodule.belongs_to(layout.tree.root):
            file, commit = layout.tree.label(layout.tree.boundary / ".gitmodules"), submodule.commit
            name = f"{submodule.repository}@{commit[:10]}" if commit else submodule.repository
            each = Dependency(name, "submodule", file, submodule.line, version=commit)
            each.artifact, each.active = layout.tree.label(submodule.folder), bool(built)
            each.configuration = submodule.branch and f"branch {submodule.branch}"
            engine = built_as(submodule.repository.rpartition("/")[2])
            each.engine = engine.name if engine else None
            found.append(each)
    for each in found:
        engine = engine_of(each)
        each.engine = engine.name if engine else None
    return found


def is_built(dependency: Dependency) -> bool:
    return dependency.active is not False and not is_for_tests(dependency.configuration or "")


def engine_of(dependency: Dependency, companions: bool = True) -> Engine | None:
    """A companion belongs to the engine, but has versions of its own."""
    if dependency.kind == "maven":
        name = ":".join(dependency.coordinate.split(":")[:2])
        for engine in engines():
            if matches(name, engine.coordinates + engine.companions * companions):
                return engine
        return None
    if dependency.kind in ("file", "module"):
        return built_as(re.sub(r".*[:/]|\.(aar|jar)$", "", dependency.coordinate))
    return named(dependency.engine) if dependency.engine else None


def version_in(name: str) -> str | None:
    """As in ncnn-20201218-android, or genai-android-0.8.1.aar."""
    found = re.search(r"(?<=[-_/])v?(\d+\.\d+\.\d+|20\d{6})(?!\d)", name)
    return found[1] if found else None
