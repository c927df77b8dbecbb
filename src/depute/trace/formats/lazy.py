"""The readers that need LIEF or tree-sitter, which only the sandbox's process should import.

Each restarts the timeout after its import, so that the file gets all of its time.
"""

from pathlib import Path

from depute.system.child import report_stage
from depute.trace.formats.records import Code, Elf


def read_elf(path: Path) -> Elf:
    from depute.trace.formats import elf

    report_stage()
    return elf.read(path)


def read_java(source: str) -> Code:
    from depute.trace.formats import java

    report_stage()
    return java.read(source)


def read_kotlin(source: str, stem: str) -> Code:
    from depute.trace.formats import kotlin

    report_stage()
    return kotlin.read(source, stem)
