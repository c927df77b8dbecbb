"""`depute run`"""

import math
from pathlib import Path
from typing import Annotated

import typer

from depute.cli.terminal import (
    BadInput,
    JsonFlag,
    ModelArgument,
    blaming,
    operator_shares,
    print_json,
    say,
    table,
)
from depute.interpreter import Interpreter
from depute.media.audio import MAX_SAMPLE_RATE
from depute.predict import Prediction, Settings, predict
from depute.predict.outputs import Output


def run(
    model: ModelArgument,
    inputs: Annotated[
        list[Path] | None, typer.Argument(help="Images, WAV, .npy or .npz.", metavar="INPUT...")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="Class names, one to a line.")] = None,
    delegate: Annotated[
        list[str] | None, typer.Option(help="A delegate to ask first. Repeat it for more.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="Save the outputs as .npy, .npz or .json.")
    ] = None,
    mean: Annotated[str, typer.Option(help="Subtract this from pixels: N or R,G,B.")] = "",
    std: Annotated[str, typer.Option(help="Then divide them by this: N or R,G,B.")] = "",
    sample_rate: Annotated[
        int | None, typer.Option(min=1, max=MAX_SAMPLE_RATE, help="The model's rate, in Hz.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to show.")] = 5,
    as_json: JsonFlag = False,
) -> None:
    """Run a model on files, and print the top classes."""
    settings = Settings(_numbers("--mean", mean), _numbers("--std", std), sample_rate)
    with blaming(model), Interpreter(model, delegates=delegate) as interpreter:
        prediction = predict(interpreter, inputs or [], settings, labels, top, output)
    print_json(prediction) if as_json else _show(prediction)


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.replace(",", " ").split()))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise BadInput(f"{flag} takes a number, or one for each channel, not {text!r}")
    return numbers


def _show(prediction: Prediction) -> None:
    for one in prediction.runs:
        if len(prediction.runs) > 1:
            say(one.inputs[0].file, "bold")
        if one.detections is not None:
            rows = [
                (f"{d.score:.3f}", d.index, d.label or "", " ".join(f"{x:.2f}" for x in d.box))
                for d in one.detections
            ]
            table([">score", ">class", "label", "top left bottom right"], rows)
        else:
            for output in one.outputs:
                _show_output(output, named=len(one.outputs) > 1)
        say()
        for given in one.inputs:
            for note in given.notes:
                say(f"{Path(given.file).name}: {note}", "dim")
    for note in prediction.notes:
        say(note, "dim")
    elapsed = prediction.runs[-1].milliseconds
    say(f"operators: {operator_shares(prediction.operators)}; {elapsed:.2f} ms", "dim")


def _show_output(output: Output, named: bool) -> None:
    if named or not output.top:
        say(f"{output.name}  {output.type} {list(output.shape)}", "bold")
    if output.top:
        rows = [(f"{ranked.score:.3f}", ranked.index, ranked.label or "") for ranked in output.top]
        table([">score", ">class", "label"], rows)
    elif output.first:
        rest = math.prod(output.shape) > len(output.first)
        more = f" ... from {output.min:.4g} to {output.max:.4g}" if rest else ""
        say("  " + " ".join(f"{value:.4g}" for value in output.first) + more)
