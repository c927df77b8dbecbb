"""Fetches the public models and inputs that the manual and the tests use."""

import argparse
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tools.models.fetch import FetchError, Source, fetch, listed, missing
from tools.models.inputs import write_inputs

DEFAULT_FOLDER = Path(__file__).parents[2] / "models"


def fetch_missing(sources: Mapping[str, Source], folder: Path) -> int:
    """Returns how many could not be fetched. One that fails does not stop the rest."""
    failures = 0
    with tempfile.TemporaryDirectory() as wheels:
        for name in missing(sources, folder):
            try:
                fetch(sources[name], folder / name, Path(wheels))
                print(f"{name}: {sources[name].licence}", flush=True)
            except FetchError as error:
                print(f"error: {name}: {error}", file=sys.stderr)
                failures += 1
    return failures


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m tools.models", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DEFAULT_FOLDER)
    folder, sources = parser.parse_args(arguments).folder, listed()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if failures := fetch_missing(sources, folder):
            sys.exit(f"{failures} of {len(sources)} files are missing. Run it again to retry them.")
        write_inputs(folder)
    except OSError as error:
        sys.exit(f"error: could not write in {folder}: {error}")
    print(f"All {len(sources)} files, and the inputs made from them, are in {folder}")


if __name__ == "__main__":
    main()
