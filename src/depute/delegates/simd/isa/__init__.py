"""One class for each instruction set, and the choice among them."""

import os
import re

from depute.delegates.simd.isa.arm import Neon, NeonDot, NeonI8mm
from depute.delegates.simd.isa.portable import Isa
from depute.delegates.simd.isa.x86 import Avx2, Avx512, Avx512Vbmi, Avx512Vnni, AvxVnni, Sse
from depute.delegates.simd.native import cpu

__all__ = ["ALL", "Isa", "available", "select"]

# For each architecture, from the slowest to the fastest.
ALL: dict[str, tuple[type[Isa], ...]] = {
    cpu.X86: (Isa, Sse, Avx2, AvxVnni, Avx512, Avx512Vnni, Avx512Vbmi),
    cpu.ARM: (Isa, Neon, NeonDot, NeonI8mm),
}


def available() -> list[type[Isa]]:
    """Those that this CPU and operating system can run."""
    host = cpu.host()
    return [isa for isa in ALL[host.architecture] if {*isa.features} <= {*host.features}]


def select() -> Isa:
    """The fastest available one that `DEPUTE_ISA` allows."""
    host = cpu.host()
    known = ALL[host.architecture]
    cap, names = os.environ.get("DEPUTE_ISA") or known[-1].name, [_plain(i.name) for i in known]
    if _plain(cap) in names:
        known = known[: names.index(_plain(cap)) + 1]
    elif not any(_plain(cap) == _plain(isa.name) for each in ALL.values() for isa in each):
        raise ValueError(f"DEPUTE_ISA is {cap!r}: choose from {', '.join(i.name for i in known)}")
    return [isa for isa in available() if isa in known][-1](host.architecture, host.cache)


def _plain(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())
