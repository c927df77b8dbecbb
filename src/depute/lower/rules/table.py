"""The rule for each operator that has one."""

from collections.abc import Callable

from depute.lower.builder import Builder
from depute.model import Node

Rule = Callable[[Builder, Node], object]

RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register
