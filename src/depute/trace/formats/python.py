"""The classes and functions of a Python file."""

import ast
from collections.abc import Iterator

from depute.trace.formats.records import Definition


def read(source: str) -> list[Definition]:
    return list(_definitions(ast.parse(source), ""))


def _definitions(parent: ast.AST, prefix: str) -> Iterator[Definition]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield Definition(prefix + node.name, node.lineno, node.end_lineno or node.lineno)
            yield from _definitions(node, f"{prefix}{node.name}::")
        elif isinstance(node, ast.stmt):
            yield from _definitions(node, prefix)
