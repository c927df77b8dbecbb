"""How `depute run` shows its results."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from depute.cli.terminal import say, table
from depute.run import Run
from depute.run.outputs import Output

_MAX_KEYPOINTS = 33


def show(
    runs: Sequence[Run], notes: Sequence[str], operators: Mapping[str, int], in_full: bool
) -> None:
    for run in runs:
        if in_full:
            _show_run(run, named=len(runs) > 1)
        say()
        for given in run.inputs:
            for note in given.notes:
                say(f"{Path(given.file).name}: {note}", "dim")
    for note in notes:
        say(note, "dim")
    if runs:
        shares = ", ".join(f"{count} on {name}" for name, count in operators.items()) or "none"
        say(f"operators: {shares}; {runs[-1].milliseconds:.2f} ms", "dim")


def show_line(run: Run) -> None:
    if run.detections is not None:
        found = [(d.label or d.index, d.score) for d in run.detections]
    elif run.segments is not None:
        found = [(s.label or s.index, s.share) for s in run.segments]
    elif run.keypoints:
        found = [(f"{len(run.keypoints)} keypoints", max(score for *_, score in run.keypoints))]
    else:
        found = [(o.top[0].label or o.top[0].index, o.top[0].score) for o in run.outputs if o.top]
    say(f"{run.file}: {', '.join(f'{name} {score:.3f}' for name, score in found) or '-'}")


def _show_run(run: Run, named: bool) -> None:
    if named:
        say(run.file or "", "bold")
    if run.detections is not None:
        boxes = [
            (f"{d.score:.3f}", d.index, d.label or "", " ".join(f"{x:.2f}" for x in d.box))
            for d in run.detections
        ]
        table([">score", ">class", "label", "top left bottom right"], boxes)
    elif run.segments is not None:
        table(
            [">share", ">class", "label"],
            [(f"{s.share:.1%}", s.index, s.label or "") for s in run.segments],
        )
    elif run.keypoints is not None:
        points = enumerate(run.keypoints[:_MAX_KEYPOINTS])
        table(
            [">keypoint", ">y", ">x", ">score"], [(i, *(f"{v:.3f}" for v in p)) for i, p in points]
        )
        if len(run.keypoints) > _MAX_KEYPOINTS:
            say(f"... of {len(run.keypoints)}")
    else:
        for output in run.outputs:
            _show_output(output, named=len(run.outputs) > 1)


def _show_output(output: Output, named: bool) -> None:
    if named or not output.top:
        say(f"{output.name}  {output.type} {list(output.shape)}", "bold")
    if output.top:
        rows = [(f"{ranked.score:.3f}", ranked.index, ranked.label or "") for ranked in output.top]
        table([">score", ">class", "label"], rows)
    elif output.first:
        values = " ".join(repr(v) if isinstance(v, str) else f"{v:.4g}" for v in output.first)
        more = " ..." if math.prod(output.shape) > len(output.first) else ""
        span = (
            f" from {output.min:.4g} to {output.max:.4g}" if more and output.min is not None else ""
        )
        say(f"  {values}{more}{span}")
