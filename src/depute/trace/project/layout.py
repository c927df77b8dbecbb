"""Which of a folder's files are the app's own, and which are tests, other builds or an engine's."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from depute.trace.engines import Engine, engines
from depute.trace.inputs.folders import BUILD_SCRIPTS, SETTINGS, Tree, real
from depute.trace.project.cmake import NativeBuild
from depute.trace.project.gradle import Module, is_for_tests, read_build
from depute.trace.project.submodules import Submodule, submodules


class Layout:
    def __init__(self, tree: Tree) -> None:
        self.tree, files = tree, tree.files()
        self._builds = {p.parent for p in files if p.name in (*BUILD_SCRIPTS, *SETTINGS)}
        self.modules = [module for build in self._read_builds(files) for module in build]
        shipped = [module for module in self.modules if module.is_shipped]
        self._module_folders = {folder: m for m in self.modules for folder in m.source_folders}
        self._module_folders |= {module.folder: module for module in self.modules}
        self._owner = cache(self._find_owner)
        beyond = [
            folder
            for folder, module in self._module_folders.items()
            if module.is_shipped and not folder.is_relative_to(tree.root) and os.path.isdir(folder)
            if not tree.root.is_relative_to(folder)
        ]
        files = sorted({*files, *tree.files(*beyond)}) if beyond else files
        self.submodules = submodules(tree)
        self.engine_sources = dict(engine_sources(files))
        self._engine_folders = {
            f for f in self.engine_sources.values() if f not in self._module_folders
        }
        self.engine_sources = dict(_around(tree, self.submodules)) | self.engine_sources
        foreign = [*self.engine_sources.values(), *(each.folder for each in self.submodules)]
        self.native = NativeBuild(tree, files, foreign)
        for module in shipped:
            for script in module.native_scripts:
                self.native.read(script, module.cmake_variables)
        self.files = [path for path in files if self._owner(path.parent) != "elsewhere"]

    def module_of(self, path: Path) -> Module | None:
        owner = self._owner(path.parent)
        return owner if isinstance(owner, Module) else None

    def is_engines_own(self, path: Path) -> bool:
        return self._owner(path.parent) == "engine"

    def prebuilt(self) -> Iterator[Path]:
        """Yields the libraries that the native build imports, for each ABI."""
        for each in self.native.outside:
            if each.where.endswith(".so") and os.path.isabs(each.where):
                start, *rest = re.split(r"\$[{(]\w+[})]", each.where)
                folder, tail = real(Path(start)), rest[-1] if rest else ""
                if self.tree.reach(folder):
                    inside = self.tree.files(folder) if os.path.isdir(folder) else [folder]
                    yield from (p for p in inside if str(p).endswith(tail) and os.path.isfile(p))

    def _find_owner(self, folder: Path) -> Module | str | None:
        if folder.parent.name == "src" and is_for_tests(folder.name):
            return "elsewhere"
        if module := self._module_folders.get(folder):
            return module if module.is_shipped else "elsewhere"
        if folder in self._builds or folder.name == "buildSrc":
            return "elsewhere"
        if folder == self.tree.root and folder not in self._engine_folders:
            return None
        outer = self._owner(folder.parent) if folder.parent != folder else None
        return "engine" if folder in self._engine_folders and outer != "elsewhere" else outer

    def _read_builds(self, files: list[Path]) -> Iterator[list[Module]]:
        """Yields the outermost builds. One inside another is a sample, or a dependency's own."""
        tree, done = self.tree, list[Path]()
        scripts = [path for path in files if path.name in BUILD_SCRIPTS]
        for folder in sorted(self._builds):
            if any(folder.is_relative_to(each) for each in done):
                continue
            root = folder
            if folder == tree.root:  # it may be one module of a build
                above = (f for f in (folder, *folder.parents) if f.is_relative_to(tree.boundary))
                root = next((f for f in above if tree.first(f, SETTINGS)), folder)
            own = [path for path in scripts if path.is_relative_to(folder)]
            build = read_build(tree, root, own)
            if root != folder and all(module.folder != folder for module in build):
                build = read_build(tree, folder, own)
            done.append(folder)
            yield build


def engine_sources(files: list[Path]) -> Iterator[tuple[Engine, Path]]:
    """Yields the folder that holds each engine's source, where there is one."""
    names = {Path(marker).name for engine in engines() for marker in engine.markers}
    likely = sorted((path for path in files if path.name in names), key=lambda p: len(p.parts))
    for engine in engines():
        fits = ((p, m) for m in engine.markers for p in likely if p.as_posix().endswith(f"/{m}"))
        if found := next(fits, None):
            yield engine, found[0].parents[found[1].count("/")]


def _around(tree: Tree, known: list[Submodule]) -> Iterator[tuple[Engine, Path]]:
    """Yields the engines whose repository the app is in, or that it has as submodules."""
    folders = [tree.boundary, *(s.folder for s in known if s.belongs_to(tree.root))]
    for folder in folders:
        for engine in engines():
            if any(os.path.isfile(folder / marker) for marker in engine.markers):
                yield engine, folder
