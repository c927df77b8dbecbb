"""What keeps a delegate's conformance test honest: a node that fell back shows nothing about it."""

from tests.support.cases import instances

# So many instances may be refused before one is taken.
PATIENCE = 40


def refusal(interpreter, name):
    """The delegate's reason against the graph's one node, or None if it took it."""
    (node,) = interpreter.delegation.nodes
    return None if node.delegate == name else node.refusals[name]


def until_taken(op, type, count, first, attempt):
    """Calls `attempt(number, graph)` on random instances, until it has returned True `count` times.

    It returns whether the delegate took the node, and has checked the result or else the reason.
    """
    taken = 0
    for number, graph in enumerate(instances(op, type, count * PATIENCE, first)):
        taken += attempt(number, graph)
        if taken == count:
            return
    raise AssertionError(f"only {taken} instances of {op} in {type} were taken")
