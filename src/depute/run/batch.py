"""Many runs, of which some may fail."""

from collections.abc import Generator, Sequence
from pathlib import Path

from depute.errors import InputError
from depute.run.predictor import Predictor, Run
from depute.run.saving import Failure, Saver


def predict(
    predictor: Predictor, groups: Sequence[list[Path]], destination: Path | None, keep_going: bool
) -> Generator[Run | Failure, None, None]:
    """Yields each run's result. What was done is saved even if the caller stops early."""
    saver = destination and Saver(destination, predictor.model.subgraphs[0].outputs, groups)
    try:
        for files in groups:
            try:
                outcome = predictor(files)
                if saver:
                    saver.add(outcome)
                yield outcome.run
            except InputError as error:
                if not keep_going:
                    raise
                failure = Failure(str(files[0]), str(error))
                if saver:
                    saver.add(failure)
                yield failure
    finally:
        if saver:
            saver.finish()
