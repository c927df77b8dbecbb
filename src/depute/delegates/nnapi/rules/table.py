"""The table of rules. A rule emits a node's operations, and returns its results."""

from collections.abc import Callable

from depute.delegates.nnapi.builder import Builder
from depute.delegates.nnapi.graph import Operand
from depute.model import Node

# A result has its output's grid. Its shape may differ from the output's, which costs a RESHAPE.
Rule = Callable[[Builder, Node], Operand | list[Operand]]

RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, function))
        return function

    return register
