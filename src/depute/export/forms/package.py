"""What a form is given, and what it returns."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

from depute.export.destination import MARK
from depute.library.contents import Contents
from depute.library.platforms import Platform
from depute.library.sources import write_sources
from depute.model import Tensor
from depute.ops.helpers.quantized import is_quantized, scale_of, zero_of


@dataclass(frozen=True)
class End:
    """An input or an output of a standalone model. `scale` is 0 unless it is quantized."""

    name: str
    signature_name: str
    type: str
    shape: tuple[int, ...]
    bytes: int
    scale: float
    zero_point: int

    @classmethod
    def of(cls, name: str, signature_name: str, tensor: Tensor) -> "End":
        has_grid = is_quantized(tensor) and tensor.quantization and tensor.quantization.per_tensor
        grid = (float(scale_of(tensor)), zero_of(tensor)) if has_grid else (0.0, 0)
        return cls(name, signature_name, tensor.type, tensor.shape, tensor.nbytes, *grid)


@dataclass
class Build:
    contents: Contents
    # A temporary folder.
    folder: Path
    # Where the files will go, as the user wrote it.
    destination: Path

    def sources(self, architecture: str) -> Path:
        """Returns the folder that `toolchain` builds in."""
        if not (folder := self.folder / architecture).exists():
            write_sources(self.contents, architecture, folder)
        return folder

    def ends(self) -> tuple[list[End], list[End]]:
        """The standalone model's inputs and outputs, if there is one."""
        if not (graph := self.contents.standalone):
            return [], []
        index = graph.schedule.subgraph
        stored = graph.model.subgraphs[index]
        signature = next((each for each in graph.model.signatures if each.subgraph == index), None)
        named = (signature.inputs, signature.outputs) if signature else ({}, {})
        sides = zip(
            (stored.inputs, stored.outputs), (graph.inputs, graph.outputs), named, strict=True
        )
        inputs, outputs = (
            [
                End.of(own.name, next((k for k, i in names.items() if i == own.index), ""), tensor)
                for own, tensor in zip(owns, tensors, strict=True)
            ]
            for owns, tensors, names in sides
        )
        return inputs, outputs


@dataclass
class Package:
    # By their paths in the destination: text, or a file that was built.
    files: dict[str, str | Path]
    platforms: list[Platform]
    # The lines to paste into the app.
    usage: list[str]


def filled(template: str, name: str, **values: object) -> str:
    """Returns a file of `templates/`, in which @name, @NAME, @mark and the values are replaced."""
    text = (files(__package__) / "templates" / template).read_text("utf-8")
    return _AtTemplate(text).substitute(name=name, NAME=name.upper(), mark=MARK, **values)


class _AtTemplate(Template):
    delimiter = "@"  # since CMake, Kotlin and Swift use $
