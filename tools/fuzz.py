"""Looks for bytes that crash or hang depute, or raise an error that it did not mean to.

    python -m tools.fuzz --count 10000 [MODEL ...]     # seeded mutations
    python -m tools.fuzz --atheris 600 [MODEL ...]     # guided by coverage; pip install atheris

Without models, it starts from the tests' case of each operator. Findings go to build/fuzz.
"""

import argparse
import faulthandler
import os
import resource
import sys
import traceback
from collections import Counter
from pathlib import Path

FINDINGS = Path("build/fuzz")
ADDRESS_SPACE, SECONDS_EACH = 8 << 30, 60


def seeds(paths):
    from tests.support.cases import CASES, instances

    generated = (next(instances(*case, 1)).content() for case in CASES)
    return [path.read_bytes() for path in paths] or list(generated)


def seeded(models, count, first, delegate):
    import pytest

    from tests.support import guard_pages
    from tests.support.mutation import damaged, exercise, structure

    # Every buffer lies against a guard page, so that a stray access is a crash.
    guard_pages.install(pytest.MonkeyPatch(), "after")
    positions, outcomes = [structure(model) for model in models], Counter()
    for seed in range(first, first + count):
        pick = seed % len(models)
        content = damaged(models[pick], positions[pick], seed)
        # What is left here after a crash or a hang is its cause.
        (path := FINDINGS / f"{seed}.tflite").write_bytes(content)
        faulthandler.dump_traceback_later(SECONDS_EACH, exit=True)
        try:
            outcomes[exercise(content, delegate)] += 1
            path.unlink()
        except Exception as error:
            outcomes["stray"] += 1
            while error.__cause__:
                error = error.__cause__
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(f"{path}: {error!r} at {where.filename}:{where.lineno}", flush=True)
    print(dict(outcomes))
    return bool(outcomes["stray"])


def guided(paths, seconds):
    import atheris

    with atheris.instrument_imports(include=["depute"]):
        from tests.support.mutation import exercise

    (corpus := FINDINGS / "corpus").mkdir(exist_ok=True)
    for number, model in enumerate(m for m in seeds(paths) if paths or len(m) < 4096):
        (corpus / f"seed-{number}").write_bytes(model)
    flags = f"-max_total_time={seconds} -timeout={SECONDS_EACH} -artifact_prefix={FINDINGS}/"
    atheris.Setup([sys.argv[0], str(corpus), *flags.split(), "-rss_limit_mb=4096"], exercise)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--delegate", help="for the seeded mutations")
    parser.add_argument("--atheris", type=int, metavar="SECONDS")
    arguments = parser.parse_args()
    os.environ.setdefault("DEPUTE_MAX_MEMORY", "256M")
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    faulthandler.enable()
    FINDINGS.mkdir(parents=True, exist_ok=True)
    if arguments.atheris:
        guided(arguments.models, arguments.atheris)
    sys.exit(seeded(seeds(arguments.models), arguments.count, arguments.first, arguments.delegate))


if __name__ == "__main__":
    main()
