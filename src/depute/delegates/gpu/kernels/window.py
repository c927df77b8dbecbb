"""Taps of a window. Padding is not stored: a tap outside the image reads its edge, masked."""

from typing import NamedTuple

from depute.delegates.gpu.index import Int, greatest, least
from depute.delegates.gpu.shader import Shader
from depute.ops.helpers.window import Window


class Tap(NamedTuple):
    at: Int
    # None if it always is.
    is_inside: str | None


def tap(s: Shader, window: Window, output: Int, number: Int, size: int) -> Tap:
    at = output * window.stride + number * window.dilation
    if window.before <= 0 and not window.after(size):
        return Tap(s.named(at + -window.before), None)
    at = s.named(at - s.size(window.before, id(window)))
    held = s.named(least(greatest(at, 0), s.size(size - 1, (id(window), "last"))))
    return Tap(held, s.let(f"{held} == {at}"))


def masked(s: Shader, value: str, *taps: Tap) -> str:
    conditions = " && ".join(tap.is_inside for tap in taps if tap.is_inside)
    return s.let(f"select(vec4(0), {value}, {conditions})") if conditions else value
