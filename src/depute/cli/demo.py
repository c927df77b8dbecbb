"""`depute demo`"""

from typing import Annotated

import typer

from depute.cli.terminal import JsonFlag, print_json, say, table
from depute.demo import Demo, run_demo

_INK = " .:-=+*#%@"


def demo(
    seed: Annotated[int, typer.Option(min=0, help="Draws another shape.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Draw a shape, and have a small built-in model name it."""
    picture, result = run_demo(seed)
    if as_json:
        print_json(result)
        return
    # A character is about twice as tall as it is wide.
    for row in picture.reshape(-1, 2, picture.shape[1]).mean(axis=1):
        say("".join(_INK[int(shade * (len(_INK) - 1) + 0.5)] for shade in row).rstrip())
    _show(result)


def _show(result: Demo) -> None:
    say(f"Drawn: {result.drawn}. The model says: {result.answer} ({result.score:.0%}).", "bold")
    say()
    rows = [(n.index, n.op, n.delegate, "; ".join(n.refusals.values())) for n in result.nodes]
    table([">node", "operator", "ran on", "why not on simd"], rows)
    say()
    slowest = result.milliseconds["reference"]
    times = [
        (name, f"{ms:.3f}", f"{slowest / ms:.1f}x") for name, ms in result.milliseconds.items()
    ]
    table(["delegate", ">ms", ">speed"], times)
