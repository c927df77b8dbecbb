"""`depute export`"""

from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from depute.cli.terminal import (
    NOT_HELD,
    BadInput,
    JsonFlag,
    ModelArgument,
    blaming,
    numbers,
    print_error,
    print_json,
    say,
    table,
)
from depute.delegates import CoreML
from depute.model import load

if TYPE_CHECKING:
    from depute.export import Exported


class Format(str, Enum):
    coreml = "coreml"


class Precision(str, Enum):
    float16 = "float16"
    float32 = "float32"


_DEFAULT = Precision(CoreML().precision)


def export(
    model: ModelArgument,
    to: Annotated[Format, typer.Option(help="The format to convert to.")],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Where to write. By default, ./MODEL.mlpackage."),
    ] = None,
    precision: Annotated[
        Precision, typer.Option(help="The Neural Engine needs float16.")
    ] = _DEFAULT,
    image: Annotated[bool, typer.Option("--image", help="Take an image as input.")] = False,
    mean: Annotated[str, typer.Option(help="Subtract this from pixels: N or R,G,B.")] = "",
    std: Annotated[str, typer.Option(help="Then divide them by this: N or R,G,B.")] = "",
    labels: Annotated[Path | None, typer.Option(help="Class names, as lines, CSV or JSON.")] = None,
    signature: Annotated[str | None, typer.Option(help="Convert this signature.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Convert a whole model to a Core ML package. It needs no Mac."""
    from depute.export import Settings, to_coreml

    if (mean or std) and not image:
        raise BadInput("--mean and --std are for an image input: add --image")
    normalisation = numbers("--mean", mean), numbers("--std", std)
    settings = Settings(precision.value, signature, image, *normalisation, labels)
    try:
        with blaming(model):
            result = to_coreml(load(model), output or Path(f"{model.stem}.mlpackage"), settings)
    except ModuleNotFoundError as error:
        raise BadInput(error) from None
    if as_json:
        print_json(result)
    elif result.obstacles:
        print_error(f"{model}: nothing was written, since these cannot be converted:")
        for obstacle in result.obstacles:
            print_error(f"  {obstacle.where}: {obstacle.reason}")
    else:
        _show(result)
    if result.obstacles:
        raise typer.Exit(NOT_HELD)


def _show(result: "Exported") -> None:
    say(f"wrote {result.path}, in {result.precision}", "bold")
    rows = [
        (role, each.name, each.type, list(each.shape), each.original * (each.original != each.name))
        for role, features in (("input", result.inputs), ("output", result.outputs))
        for each in features
    ]
    table(["", "name", "type", "shape", "renamed from"], rows)
    for note in result.notes:
        say(f"note: {note}", "dim")
