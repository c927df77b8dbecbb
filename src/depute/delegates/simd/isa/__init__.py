"""One class for each instruction set, and the choice among them."""

import os
import re

import llvmlite.binding as llvm

from depute.delegates.simd.isa.portable import Isa
from depute.delegates.simd.isa.x86 import Avx2, Avx512, Avx512Vbmi, Avx512Vnni, AvxVnni

__all__ = ["ALL", "Isa", "available", "select"]

# From the slowest to the fastest.
ALL: tuple[Isa, ...] = (Isa(), Avx2(), AvxVnni(), Avx512(), Avx512Vnni(), Avx512Vbmi())


def available() -> list[Isa]:
    """Those that this CPU and operating system can run."""
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:
        features = {}
    return [isa for isa in ALL if all(features.get(feature) for feature in isa.features)]


def select() -> Isa:
    """The fastest available one that `DEPUTE_ISA` allows."""
    cap, names = os.environ.get("DEPUTE_ISA") or ALL[-1].name, [_plain(isa.name) for isa in ALL]
    if _plain(cap) not in names:
        raise ValueError(f"DEPUTE_ISA is {cap!r}: choose from {', '.join(isa.name for isa in ALL)}")
    allowed = ALL[: names.index(_plain(cap)) + 1]
    return [isa for isa in available() if isa in allowed][-1]


def _plain(name: str) -> str:
    return re.sub(r"[-_\s]", "", name.lower())
