"""`depute run`"""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from depute.cli import results, terminal
from depute.cli.terminal import (
    BAD_INPUT,
    JsonFlag,
    ModelArgument,
    blaming,
    numbers,
    print_error,
    print_json,
    progress,
)
from depute.files import as_json as json_line
from depute.interpreter import Interpreter
from depute.media.audio import MAX_SAMPLE_RATE
from depute.run import Failure, Predictor, Run, Settings, groups, predict


def run(
    model: ModelArgument,
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(help="Images, WAV, .npy, .npz, or folders of them.", metavar="INPUT..."),
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="Class names, as lines, CSV or JSON.")] = None,
    delegate: terminal.DelegateOption = None,
    output: Annotated[
        Path | None,
        typer.Option(help="Save as .npy, .npz, .json or .jsonl, or draw to a .png or a folder."),
    ] = None,
    mean: Annotated[str, typer.Option(help="Subtract this from pixels: N or R,G,B.")] = "",
    std: Annotated[str, typer.Option(help="Then divide them by this: N or R,G,B.")] = "",
    sample_rate: Annotated[
        int | None, typer.Option(min=1, max=MAX_SAMPLE_RATE, help="The model's rate, in Hz.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes or boxes to show.")] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Run a model on files or folders, and show what it finds."""
    settings = Settings(numbers("--mean", mean), numbers("--std", std), sample_rate)
    paths, runs, failures = inputs or [], list[Run](), list[Failure]()
    # A folder may be large, so each of its results is a line, printed as it comes.
    streams = any(path.is_dir() for path in paths)
    with blaming(model), Interpreter(model, delegates=delegate) as interpreter:
        predictor = Predictor(interpreter, settings, labels, top)
        batch = groups(predictor.model, paths)
        each = predict(predictor, batch, output, keep_going=streams or len(batch) > 1)
        with closing(each), progress(len(batch)) as advance:
            for result in each:
                if isinstance(result, Failure):
                    failures.append(result)
                    print_error(result.error)
                elif not (streams and runs):
                    runs.append(result)
                if streams and as_json:
                    print(json_line(result), flush=True)
                elif streams and isinstance(result, Run):
                    results.show_line(result)
                advance()
        operators = predictor.operators() if runs else {}
    if not as_json:
        results.show(runs, list(predictor.notes), operators, in_full=not streams)
    elif not streams:
        print_json(
            dict(runs=runs, failures=failures, notes=list(predictor.notes), operators=operators)
        )
    if failures:
        raise typer.Exit(BAD_INPUT)
