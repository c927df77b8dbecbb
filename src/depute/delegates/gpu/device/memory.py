"""Gives a schedule's buffers their memory on the device."""

from collections.abc import Sequence

import wgpu

from depute.delegates.gpu.device.device import Device
from depute.delegates.gpu.view import Buffer, Constant
from depute.delegates.gpu.workspace import Dispatch, Workspace
from depute.ops.memory import OverLimit, check_room


class Memory:
    def __init__(self, device: Device, made: Workspace) -> None:
        lives = _lives(made.dispatches)
        constants = [buffer for buffer in lives if isinstance(buffer, Constant)]
        groups = sharing({buffer: life for buffer, life in lives.items() if type(buffer) is Buffer})
        groups += [[buffer] for buffer in (made.flags, *made.externals)]
        try:
            check_room(sum(buffer.size for buffer in (*constants, *(g[0] for g in groups))))
        except OverLimit as error:  # the CPU may need less
            raise MemoryError(str(error)) from None
        self._uploaded = {constant: device.constant(constant) for constant in constants}
        self.buffers: dict[Buffer, wgpu.GPUBuffer] = {
            c: u.buffer for c, u in self._uploaded.items()
        }
        for group in groups:
            self.buffers |= dict.fromkeys(group, device.buffer(group[0].size))


def _lives(dispatches: Sequence[Dispatch]) -> dict[Buffer, range]:
    lives: dict[Buffer, range] = {}
    for step, dispatch in enumerate(dispatches):
        for buffer, _, _ in dispatch.shader.slots:
            lives[buffer] = range(lives[buffer].start if buffer in lives else step, step + 1)
    return lives


def sharing(lives: dict[Buffer, range]) -> list[list[Buffer]]:
    """Groups that are never in use together, each with its largest first.

    They are not parts of one arena, since a dispatch cannot both read and write one buffer.
    """
    groups: list[list[Buffer]] = []
    busy: list[int] = []  # a bit for each step
    for buffer in sorted(lives, key=lambda buffer: -buffer.size):
        steps = (1 << lives[buffer].stop) - (1 << lives[buffer].start)
        free = next((i for i, taken in enumerate(busy) if not taken & steps), len(busy))
        if free == len(busy):
            groups.append([])
            busy.append(0)
        groups[free].append(buffer)
        busy[free] |= steps
    return groups
