"""Source files: an app's, and an engine's."""

import os
import re
from functools import cached_property
from pathlib import Path

from depute.trace.engines import Engine, owner
from depute.trace.formats import cpp, git, lazy, python, sandbox
from depute.trace.formats.cpp import CppFile
from depute.trace.formats.records import Code, Definition
from depute.trace.inputs.folders import Tree

_NOT_SHIPPED = re.compile(r"(?i)(^|[/_])(\w*tests?|examples?|samples?|demos?|benchmarks?)[/_.]")


def read_code(tree: Tree, path: Path) -> list[Code]:
    """Returns the record of a Java or Kotlin file, or none if it cannot be read."""
    with tree.problems.noting(tree.label(path)):
        text = tree.text(path)
        if path.suffix == ".kt":
            code = sandbox.read(lazy.read_kotlin, len(text), text, path.stem)
        else:
            code = sandbox.read(lazy.read_java, len(text), text)
        code.file = tree.label(path)
        if not code.is_complete:
            tree.problems.add(code.file, "some of its natives could not be parsed")
        return [code]
    return []


def read_cpp(tree: Tree, path: Path) -> CppFile | None:
    with tree.problems.noting(tree.label(path)):
        text = tree.text(path)
        read = sandbox.read(cpp.read, len(text), text)
        read.file = tree.label(path)
        return read
    return None


class EngineSource:
    """A checkout of an engine, or a copy of some of its files."""

    def __init__(self, tree: Tree, root: Path) -> None:
        self.tree, self.root = tree, root

    @cached_property
    def files(self) -> list[Path]:
        return self.tree.files(self.root)

    @cached_property
    def commit(self) -> str | None:
        return sandbox.attempt(git.head, self.root)

    def version(self, engine: Engine) -> tuple[str | None, str | None]:
        """Returns its version, and the tag or commit at which its lines are known to hold."""
        if self.commit:
            pattern = re.escape(engine.tag).replace(r"\{\}", r"(\d[\d.]*)")
            names = sandbox.attempt(git.tags_at, self.root, self.commit) or ()
            tags = (re.fullmatch(pattern, name) for name in names)
            if release := engine.release_at(self.commit) or next((t[1] for t in tags if t), None):
                return release, engine.tag.format(release)
        if engine.version_file:
            file, pattern = engine.version_file
            if numbers := re.search(pattern, self.tree.text(self.root / file)):
                return ".".join(numbers.groups()), self.commit
        return None, self.commit

    def candidates(self, files: list[str]) -> list[Path]:
        """Returns these files, then any of the same names, then the others in their folders."""
        exact = [self.root / file for file in files if os.path.isfile(self.root / file)]
        names, folders = {Path(f).name for f in files}, {(self.root / f).parent for f in files}
        kind = cpp.SUFFIXES if files[0].endswith(cpp.SUFFIXES) else Path(files[0]).suffix
        moved = [path for path in self.files if path.name in names and self._is_shipped(path)]
        beside = [p for p in self.files if p.parent in folders and p.name.endswith(kind)]
        return list(dict.fromkeys([*exact, *sorted(moved, key=lambda p: len(p.parts)), *beside]))

    def definitions(self, path: Path) -> list[Definition]:
        if path.suffix in cpp.SUFFIXES:
            return read.definitions if (read := read_cpp(self.tree, path)) else []
        if path.suffix != ".py":
            return [each for code in read_code(self.tree, path) for each in code.definitions]
        with self.tree.problems.noting(self.tree.label(path)):
            text = self.tree.text(path)
            return sandbox.read(python.read, len(text), text)
        return []

    def bindings(self, engine: Engine) -> tuple[list[Code], list[CppFile]]:
        """Returns its Java or Kotlin API, and the C++ behind that."""
        folders = [f"/{package.replace('.', '/')}/" for package in engine.packages]
        code, native = list[Code](), list[CppFile]()
        for path in filter(self._is_shipped, self.files):
            name = f"/{path.relative_to(self.root).as_posix()}"
            if path.suffix in (".java", ".kt") and any(folder in name for folder in folders):
                code += [c for c in read_code(self.tree, path) if owner(c.package) is engine]
            elif path.suffix in cpp.SUFFIXES and re.search("jni|/java/|/kotlin/", name):
                native += filter(None, [read_cpp(self.tree, path)])
        return code, native

    def _is_shipped(self, path: Path) -> bool:
        inside = path.is_relative_to(self.root)
        return inside and not _NOT_SHIPPED.search(path.relative_to(self.root).as_posix())
