"""Exports a model as a native library, in one of the forms of `forms/`."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from depute.choose.workload import Workload, workload
from depute.errors import InputError
from depute.export import destination
from depute.export.forms import c, delegate
from depute.export.forms.package import Build, End, Package
from depute.library import platforms
from depute.library.contents import Contents, checked_name, delegated, name_after
from depute.library.graphs.offline import Refused
from depute.library.graphs.standalone import Standalone
from depute.library.platforms import PLATFORMS, Platform
from depute.runtime.report import Obstacle

_FOR_ONE_PLATFORM = {"delegate": delegate.pack, "c": c.pack}


@dataclass(frozen=True)
class Request:
    model: Path
    form: str
    name: str | None = None
    output: Path | None = None
    platform: str | None = None
    signature: str | None = None
    shapes: Sequence[str] = ()


@dataclass(frozen=True)
class File:
    path: str
    bytes: int


@dataclass(frozen=True)
class Exported:
    """`path` is None if nothing was written."""

    path: str | None
    form: str
    name: str
    platforms: list[str] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    # Of the standalone model.
    inputs: list[End] = field(default_factory=list)
    outputs: list[End] = field(default_factory=list)
    # How many nodes the delegate takes, and those that it leaves to LiteRT.
    nodes_taken: int = 0
    nodes_left: list[Obstacle] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    usage: list[str] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)


def to_library(request: Request) -> Exported:
    form, given = request.form, request.name
    name = name_after(request.model.stem) if given is None else checked_name(given)
    folder = request.output or Path(f"{name}_{form}")
    destination.check_folder(folder)
    platform = _platform(request.platform)
    work = workload(request.model, request.signature, request.shapes, None)
    try:
        contents, notes = _contents(work, form, name)
    except Refused as refused:
        return Exported(None, form, name, obstacles=refused.obstacles)
    with tempfile.TemporaryDirectory(prefix="depute-") as temporary:
        build = Build(contents, Path(temporary), folder)
        package: Package = _FOR_ONE_PLATFORM[form](build, platform)
        sizes = destination.fill(folder, package.files, request.model)
    return Exported(
        str(folder),
        form,
        name,
        [platform.name for platform in package.platforms],
        [File(*each) for each in sizes.items()],
        *build.ends(),
        nodes_taken=sum(len(graph.taken) for graph in contents.delegated),
        nodes_left=[node for graph in contents.delegated for node in graph.left],
        notes=notes + package.notes,
        usage=package.usage,
    )


def _platform(name: str | None) -> Platform:
    if found := PLATFORMS[name] if name else platforms.host():
        return found
    raise InputError("no library can be built for this machine: name another with --platform")


def _contents(work: Workload, form: str, name: str) -> tuple[Contents, list[str]]:
    """Returns what the library holds, and notes about it. Raises `Refused` if that is nothing."""
    model, stored, notes = work.model, work.model.subgraphs[work.subgraph], []
    shapes = {i: shape for i, shape in work.shapes.items() if shape != stored.tensors[i].shape}
    if any(-1 in (t.shape_signature or ()) and t.index not in shapes for t in stored.inputs):
        notes.append(
            "sizes that may vary are fixed at those in the file; --input-shape sets others"
        )
    if form == "c":
        if len(model.signatures) > 1 and work.subject.signature is None:
            keys = ", ".join(each.key for each in model.signatures)
            notes.append(f"this is its first subgraph; --signature picks one of {keys}")
        return Contents(name, model, Standalone.of(model, work.subgraph, shapes)), notes
    contents = Contents(name, model, None, delegated(model, {work.subgraph: shapes}))
    if contents.may_vary and shapes:
        reason = "LiteRT would not ask the delegate again after the app has resized this model"
        raise InputError(f"--input-shape cannot be used here: {reason}")
    if contents.may_vary:
        notes.append("LiteRT reports an error if the app resizes an input under this delegate")
    return contents, notes
