"""Everything that a build declares, whichever tool it is declared to, and whose engine it is."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from depute.trace.engines import Engine, built_as, engines, matches, named
from depute.trace.project.layout import Layout
from depute.trace.report import Dependency

# Packages that come with the NDK or with CMake.
_TOOLCHAIN = {"threads", "openmp", "git", "python", "python3", "pkgconfig", "zlib", "vulkan"}


def declared(layout: Layout) -> list[Dependency]:
    found = [*_to_gradle(layout), *_to_cmake(layout), *_as_submodules(layout)]
    for each in found:
        each.engine = _name(engine_of(each))
    return found


def _to_gradle(layout: Layout) -> Iterator[Dependency]:
    for module in layout.modules:
        for each in module.dependencies:
            if not module.is_shipped:
                each.active, each.condition = False, f"an app depends on {module.name}"
            if each.kind == "file":
                each.version = version_in(PurePosixPath(each.coordinate).name)
            yield each


def _to_cmake(layout: Layout) -> list[Dependency]:
    found: list[Dependency] = []
    folders = {str(folder): engine for engine, folder in layout.engine_sources.items()}
    for name, where, command, version in dict.fromkeys(layout.native.outside):
        each = Dependency(name, "cmake", command.file or "", command.line)
        each.configuration = command.what.partition("(")[0]
        each.version = version or version_in(where.removeprefix(str(layout.tree.boundary)))
        last = re.sub(r"^lib|\.(git|so)$", "", PurePosixPath(where).name)
        each.engine = _name(folders.get(where) or built_as(name) or built_as(last))
        if name.lower() not in _TOOLCHAIN and each not in found:
            found.append(each)
    return found


def _as_submodules(layout: Layout) -> Iterator[Dependency]:
    tree = layout.tree
    for submodule in layout.submodules:
        folder, repository, commit, branch, line = submodule
        is_added = any(f"{each.where}/".startswith(f"{folder}/") for each in layout.native.outside)
        if is_added or submodule.belongs_to(tree.root):
            yield Dependency(
                f"{repository}@{commit[:10]}" if commit else repository,
                "submodule",
                tree.label(tree.boundary / ".gitmodules"),
                line,
                configuration=branch and f"branch {branch}",
                version=commit,
                active=is_added,
                engine=_name(built_as(repository.rpartition("/")[2])),
                artifact=tree.label(folder),
            )


def _name(engine: Engine | None) -> str | None:
    return engine.name if engine else None


def engine_of(dependency: Dependency, companions: bool = True) -> Engine | None:
    """Returns a dependency's engine. `companions` counts its artifacts with their own versions."""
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
    """Finds the version in a name such as ncnn-20201218-android or genai-android-0.8.1.aar."""
    found = re.search(r"(?<=[-_/])v?(\d+\.\d+\.\d+|20\d{6})(?!\d)", name)
    return found[1] if found else None
