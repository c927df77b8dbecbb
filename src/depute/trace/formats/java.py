"""A Java source file."""

import re

import tree_sitter_java
from tree_sitter import Language, Node

from depute.trace.formats.records import Code, NativeMethod
from depute.trace.formats.syntax import SourceFile, ancestors, child, line, text, type_name
from depute.trace.report import Mention

_LANGUAGE = Language(tree_sitter_java.language())
_NOT_CODE = "line_comment", "block_comment", "string_literal", "character_literal"
_CLASSES = tuple(
    f"{kind}_declaration" for kind in ("class", "interface", "enum", "record", "annotation_type")
)
_TYPES = "type_identifier", "scoped_type_identifier", "generic_type"


def read(source: str) -> Code:
    file = SourceFile(_LANGUAGE, source, _NOT_CODE)
    for node in file.find(*_CLASSES):
        file.define([*_classes_around(node), _name(node)], _field(node, "name") or node, node)
    for node in file.find("superclass", "type_list", "object_creation_expression"):
        if node.type != "object_creation_expression" or child(node, "class_body"):
            named = [each for each in node.children if each.type in _TYPES]
            file.code.supertypes += [Mention(type_name(text(each)), line(each)) for each in named]
    for node in file.find("variable_declarator", "formal_parameter"):
        _variable(file, node)
    for node in file.find("method_declaration"):
        if child(child(node, "modifiers"), "native"):
            file.code.natives.append(_native(file, node))
    for node in file.find("method_invocation"):
        method = next((n for n in ancestors(node) if n.type == "method_declaration"), None)
        arguments = _field(node, "arguments") or node
        receiver, name = text(_field(node, "object")), _field(node, "name") or node
        file.call(_name(method) or "<init>", receiver, name, arguments.named_children)
    file.code.is_complete = len(re.findall(r"\bnative\s", file.bare)) <= len(file.code.natives)
    return file.code


def _field(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


def _name(node: Node | None) -> str:
    return text(_field(node, "name"))


def _classes_around(node: Node) -> list[str]:
    return [_name(each) for each in ancestors(node) if each.type in _CLASSES][::-1]


def _variable(file: SourceFile, node: Node) -> None:
    value = _field(node, "value")
    declared = type_name(text(_field(node, "type") or _field(node.parent, "type")))
    file.types[_name(node)] = (
        type_name(text(_field(value, "type"))) if declared == "var" else declared
    )
    if constant := file.string(text(value)):
        file.constants[_name(node)] = constant


def _native(file: SourceFile, node: Node) -> NativeMethod:
    parameters = []
    for each in (_field(node, "parameters") or node).named_children:
        if each.type in ("formal_parameter", "spread_parameter"):
            kind = next(part for part in each.named_children if part.type != "modifiers")
            bare = re.sub("<.*>", "", text(each), flags=re.DOTALL)
            depth = bare.count("[") + bare.count("...")
            parameters.append(type_name(text(kind)).rpartition(".")[2] + "[]" * depth)
    owner = file.qualified("$".join(_classes_around(node)))
    return NativeMethod(
        owner, _name(node), tuple(parameters), None, line(_field(node, "name") or node)
    )
