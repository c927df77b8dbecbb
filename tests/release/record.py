"""Adds what is new to the snapshots of flags and JSON fields. It never drops or changes an entry.

    python -m tests.release.record [KIND...]

With kinds from `runs.KINDS`, such as "check --target", only those commands are run.
"""

import json
import sys
import tempfile
from pathlib import Path

from tests.release import fields, flags, runs


def extend(snapshot, today):
    entries = json.loads(snapshot.read_text())
    for name, facts in today.items():
        entries[name] = [*dict.fromkeys([*entries.get(name, ()), *facts])]
    lines = (f"{json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries))
    snapshot.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record(kind, released, today):
    """`kind` is the module `flags` or `fields`."""
    if found := kind.breaks(released, today):
        sys.exit("\n".join(["Not recorded, since what was released has changed:", *found]))
    extend(kind.SNAPSHOT, today)


def main(kinds):
    record(flags, flags.released(), flags.describe())
    for kind in kinds or runs.KINDS:
        with tempfile.TemporaryDirectory() as folder:
            record(fields, fields.released(kind), runs.describe(kind, Path(folder)))


if __name__ == "__main__":
    main(sys.argv[1:])
