"""The chart of the benchmark: each program's speed as a ratio to its fastest peer. Needs matplotlib."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from report import Row

#: By group and then by program. It is None unless every run gave a ratio.
Ratios = dict[str, dict[str, float | None]]


def median_ratios(runs: Sequence[dict[str, Row]]) -> Ratios:
    found: dict[tuple[str, str], list[float]] = defaultdict(list)
    for run in runs:
        for name, row in run.items():
            found[row["group"], name].append(row["speedup"] or 0.0)
    groups: Ratios = defaultdict(dict)
    for (group, name), ratios in found.items():
        groups[group][name] = statistics.median(ratios) if all(ratios) else None
    return groups


def heading(group: str, ratios: Sequence[float | None]) -> str:
    known = [ratio for ratio in ratios if ratio]
    return f"{group}: {statistics.geometric_mean(known):.2f}x" if len(known) == len(ratios) else group


def draw(runs: Sequence[dict[str, Row]], path: Path) -> None:
    """The suffix of `path` chooses the format."""
    import matplotlib
    from matplotlib.figure import Figure

    groups = median_ratios(runs)
    names = [name for programs in groups.values() for name in programs]
    ratios = [ratio for programs in groups.values() for ratio in programs.values()]
    peers = sorted({name for run in runs for row in run.values() for name in row["runners"]} - {"ferrule"})
    figure = Figure(figsize=(max(7, 1.5 + 0.26 * len(names)), 3.8), layout="constrained")
    axes, start = figure.subplots(), 0
    for group, programs in groups.items():
        values = [*programs.values()]
        heights = [(ratio or 1) - 1 for ratio in values]
        bars = axes.bar(range(start, start + len(values)), heights, bottom=1, label=heading(group, values))
        axes.bar_label(bars, [f"{ratio:.2f}" if ratio else "none" for ratio in values], fontsize=6.5)
        start += len(values)
    axes.axhline(1, color="black", linewidth=0.8)
    # On a logarithmic axis, half the speed is as far from the line as twice.
    axes.set_yscale("log", base=2)
    axes.set_ylim(min(1, *(r or 1 for r in ratios)) / 1.5, max(2, *(r or 1 for r in ratios)) * 1.5)
    axes.yaxis.set_major_formatter("{x:g}x")
    axes.set_xticks(range(len(names)), names, rotation=50, ha="right", rotation_mode="anchor", fontsize=8)
    axes.set_title(f"Ferrule's speed over the fastest of {', '.join(peers)}", fontsize=10)
    axes.margins(x=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    look = {"frameon": False, "fontsize": 8, "title_fontsize": 8}
    figure.legend(loc="outside lower center", ncols=len(groups), title="geometric means", **look)
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # text stays text, which keeps the file small
        figure.savefig(path, dpi=110)
