"""The value of an expression in a Groovy or Kotlin build script, where it can be told."""

import os
import re
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Any

from depute.trace import limits
from depute.trace.formats.tokens import GRADLE, Token, Tokens, spell, split, tokenize
from depute.trace.inputs.folders import Tree
from depute.trace.report import Evidence


@dataclass(frozen=True)
class Unknown:
    written: str = "?"


@dataclass(frozen=True)
class Maven:
    coordinate: str
    is_platform: bool = False
    defined_at: Evidence | None = None


@dataclass(frozen=True)
class Project:
    name: str


@dataclass(frozen=True)
class FileTree:
    folder: Path


# A name means the same after any of these.
SCOPES = {"rootProject", "project", "ext", "extra", "properties", "providers", "gradle", "parent"}

_GETTERS = "findProperty property gradleProperty getProperty get".split()
_UNCHANGED = "get toString trim asProvider orNull getOrNull toInt toInteger toURI".split()
_UNCHANGED += "absolutePath canonicalPath path asFile getAbsolutePath requiredVersion".split()
_INTERPOLATION = re.compile(r"\$\{([^}]*)\}|\$([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*)")


def truth(value: Any) -> bool | None:
    return None if isinstance(value, Unknown) else bool(value)


def flat(value: Any) -> list[Any]:
    items: list[Any] = []
    waiting = [value]
    while waiting and len(items) + len(waiting) < limits.VALUE_LENGTH:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += item[::-1] or [None]  # an empty one counts toward the limit too
        else:
            items.append(item)
    return [item for item in items if item is not None]


class Evaluator:
    def __init__(self, tree: Tree, folder: Path, variables: dict[str, Any]) -> None:
        self.tree, self.folder, self.variables = tree, folder, variables

    def value(self, tokens: Tokens) -> Any:
        texts = [token.text for token in tokens]
        if texts[:2] == ["if", "("] and "else" in texts:
            at = texts.index("else")
            return self._choice(tokens[1:2], tokens[2:at], tokens[at + 1 :])
        if "?" in texts and ":" in texts[(at := texts.index("?")) :]:
            colon = texts.index(":", at)
            return self._choice(tokens[:at], tokens[at + 1 : colon], tokens[colon + 1 :])
        for operator in ("?:", "||", "&&", "==", "!=", "+"):
            if operator in texts:
                return _combine(operator, [self.value(part) for part in split(tokens, operator)])
        if texts[:1] == ["!"]:
            inner = truth(self.value(tokens[1:]))
            return Unknown() if inner is None else not inner
        return self._chain(tokens[: texts.index("as")] if "as" in texts else tokens)

    def arguments(self, tokens: Tokens) -> tuple[list[Any], dict[str, Any]]:
        plain, named = [], {}
        for part in filter(None, split(tokens, ",")):
            if len(part) > 2 and part[1].text in (":", "=", "to"):
                key = part[0].content if part[0].kind == "string" else part[0].text
                named[key] = self.value(part[2:])
            else:
                plain.append(self.value(part))
        return plain, named

    def _choice(self, condition: Tokens, yes: Tokens, no: Tokens) -> Any:
        holds = truth(self.value(condition))
        return Unknown(spell(condition)) if holds is None else self.value(yes if holds else no)

    def _chain(self, tokens: Tokens) -> Any:
        """Evaluates names, calls and indexes in turn. `path` is the names since the last call."""
        value: Any = Unknown()
        path: list[str] = []
        is_name = True  # nothing but names so far
        for token, following in zip(tokens, [*tokens[1:], None], strict=False):
            if token.kind == "word" and following and following.text == "(":
                value = self._call(token.text, value, path if is_name else None, following)
                path, is_name = [], False
            elif token.kind == "word" and token.text != "new":
                path.append(token.text)
                value = self._member(value, path, is_name)
            elif token is tokens[0] and token.kind in ("string", "group"):
                value, is_name = self._literal(token), False
            elif token.text == "[":
                key = self.value(token.inside)
                is_property = is_name and {*path} <= SCOPES
                path.append(_text(key))
                value = self._member(value, path, is_name)
                value = None if is_property and path[-1] not in self.variables else value
            elif token.text not in (".", "?.", "!!", "(", "{", "new", "*"):
                return Unknown(spell(tokens))
        return Unknown(spell(tokens)) if isinstance(value, Unknown) else value

    def _member(self, value: Any, path: list[str], is_name: bool) -> Any:
        name = ".".join(dropwhile(SCOPES.__contains__, path[:20]))
        if is_name and name in self.variables:
            return self.variables[name]
        if is_name and path[0] == "projects":
            return Project(":" + ":".join(path[1:20]))
        if isinstance(value, dict):
            return value.get(path[-1], Unknown())
        if path[-1] in _UNCHANGED:
            return value
        if path[-1] == "isPresent" and not isinstance(value, Unknown):
            return value is not None
        return {"true": True, "false": False, "null": None}.get(name, Unknown())

    def _literal(self, token: Token) -> Any:
        if token.text == "[":
            plain, named = self.arguments(token.inside)
            return named or plain
        if token.kind == "group":
            return self.value([each for each in token.inside if each.kind != "newline"])
        content = _text(token.content)
        if token.text[0] == "'":
            return content
        return _text(_INTERPOLATION.sub(self._interpolate, content))

    def _interpolate(self, match: re.Match[str]) -> str:
        value = self.value(tokenize(match[1] or match[2] or "", GRADLE))
        if isinstance(value, Unknown) and match[2] and "." in match[2]:  # as in "$name.aar"
            name, _, rest = match[2].partition(".")
            return f"{_text(self.variables.get(name, Unknown(name)))}.{rest}"
        return _text(value)

    def _call(self, name: str, receiver: Any, path: list[str] | None, group: Token) -> Any:
        plain, named = self.arguments(group.inside)
        first = plain[0] if plain else Unknown()
        on_project = path is not None and {*path} <= SCOPES
        folder = self.variables["rootDir"] if path == ["rootProject"] else self.folder
        paths = [each for each in flat(plain) if isinstance(each, str | Path)]
        if on_project and name in _GETTERS:
            return self.variables.get(_text(first))
        if on_project and name in ("hasProperty", "has", "containsKey"):
            return _text(first) in self.variables
        if name in ("file", "File", "resolve") and paths:
            return (receiver if isinstance(receiver, Path) else folder).joinpath(*paths)
        if name == "files" and paths:
            return [folder / each for each in paths]
        if name == "fileTree":
            where = (first if isinstance(first, dict) else named).get("dir", first)
            return FileTree(folder / where) if isinstance(where, str | Path) else Unknown()
        if name == "project" and isinstance(target := named.get("path", first), str):
            return Project(target)
        if name in ("platform", "enforcedPlatform") and isinstance(first, str | Maven):
            return replace(Maven(first) if isinstance(first, str) else first, is_platform=True)
        if name == "kotlin" and isinstance(first, str):
            return f"org.jetbrains.kotlin:kotlin-{first}"
        if name.endswith("Of") or name == "extra":
            return named or (first if name in ("extra", "variantOf") else plain)
        if name in ("findLibrary", "findBundle", "findVersion"):
            kind = {"findBundle": "bundles.", "findVersion": "versions."}.get(name, "")
            return self.variables.get(f"libs.{kind}{re.sub('[-_]', '.', _text(first))}", Unknown())
        if name in ("safeExtGet", "getExtOrDefault") and plain:  # React Native's habit
            return self.variables.get(_text(first), plain[1] if len(plain) > 1 else Unknown())
        return self._method(name, receiver, first)

    def _method(self, name: str, receiver: Any, argument: Any) -> Any:
        if name == "parseBoolean":
            name, receiver = "toBoolean", argument
        if isinstance(receiver, Unknown):
            return receiver
        if isinstance(receiver, dict) and name == "get":
            return receiver.get(_text(argument), Unknown())
        if name in ("getOrElse", "orElse"):
            return argument if receiver is None else receiver
        if name == "toBoolean":
            return None if receiver is None else _text(receiver).lower() == "true"
        if name == "exists" and isinstance(receiver, Path) and self.tree.reach(receiver):
            return os.path.exists(receiver)
        if name == "equals":
            return _combine("==", [receiver, argument])
        return receiver if name in _UNCHANGED or receiver is None else Unknown()


def _combine(operator: str, values: list[Any]) -> Any:
    truths = [truth(value) for value in values]
    if operator == "?:":
        return next((value for value in values if value is not None), None)
    if operator in ("||", "&&"):
        decisive = operator == "||"
        return decisive if decisive in truths else Unknown() if None in truths else not decisive
    if operator == "+" and any(isinstance(value, list) for value in values):
        return flat(values)
    if operator == "+":
        return _text("".join(map(_text, values[:100])))
    if None in truths or any(isinstance(value, list | dict) for value in values):
        return Unknown()
    return (values[0] == values[1]) == (operator == "==")


def _text(value: Any) -> str:
    """Returns a value as text, cut short in case a script has doubled it many times."""
    if isinstance(value, Maven):
        return value.coordinate
    if isinstance(value, str | Path | bool):
        return str(value)[: limits.STRING_LENGTH]
    return f"${{{value.written[:100] if isinstance(value, Unknown) else '?'}}}"
