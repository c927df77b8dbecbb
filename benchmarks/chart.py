"""Bars of each runtime's speed, with XNNPACK's as 1."""

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from benchmarks.speed import by_type


def draw(results, title, path):
    groups = by_type(results)
    rows = max(map(len, groups.values()))
    figure = Figure(figsize=(5.5 * len(groups), 1.3 + 0.32 * rows), layout="constrained")
    panels = figure.subplots(1, len(groups), sharex=True, squeeze=False)[0]
    for axes, (name, group) in zip(panels, groups.items(), strict=True):
        y, ours = np.arange(len(group)), np.array([r.over_xnnpack for r in group])
        theirs = ours / [r.over_openvino or np.inf for r in group]
        bars = axes.barh(y - 0.2, ours, 0.4, color="#0b6bcb", label="depute")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
        axes.barh(y + 0.2, theirs, 0.4, color="#c4c9d0", label="OpenVINO")
        axes.axvline(1, color="#222222", linewidth=1, linestyle="--", label="XNNPACK")
        axes.set_yticks(y, [r.name for r in group], parse_math=False)
        axes.set(title=name, xlabel="Speed over XNNPACK's", ylim=(rows - 0.4, -0.6))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(title)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "depute"}):
        figure.savefig(path, metadata={"Date": None})
