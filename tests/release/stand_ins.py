"""Delegates, to be installed by entry point, that bring out the optional parts of a report."""

from tests.support import plugins


class Choosy(plugins.Sound):
    """Splits a graph at its TANH, and says where the rest runs."""

    name = "choosy"

    def refusal(self, node):
        return "TANH: not today" if node.op == "TANH" else None

    def units(self):
        return {(0, 0): "Neural Engine"}


def install(folder):
    plugins.install(folder, choosy=f"{__name__}:Choosy", **plugins.ENTRIES)
