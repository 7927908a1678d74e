"""Text and a chart of measured groups."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import Group, Result, geometric_mean

Measured = Sequence[tuple[Group, list[Result]]]


def format_duration(seconds: float) -> str:
    """Return a time formatted in microseconds or milliseconds."""
    return f"{seconds * 1e6:.2f} us" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def format_line(result: Result, name_width: int = 58) -> str:
    """Return one case as a line of text."""
    peer = result.fastest_peer
    text = f"  {result.name:<{name_width}}{result.ratio:6.2f}x {format_duration(result.ours):>10}"
    text += f"  {peer} {format_duration(result.peers[peer])}"
    if result.floor is not None:
        text += f"  (floor {format_duration(result.floor)})"
    return text + "".join(f"  [{name}: {error}]" for name, error in result.peer_errors.items())


def format_table(measured: Measured) -> str:
    """Return a Markdown table with one row per group."""
    rows = ["| Work | Cases | Ratio | Target | Worst case |", "|---|--:|--:|--:|---|"]
    for group, results in measured:
        mean, worst = geometric_mean(results), min(results, key=lambda result: result.ratio)
        verdict = "" if mean >= group.target else ", missed"
        rows.append(
            f"| {group.title} | {len(results)} | {mean:.2f} | {group.target:.2g}{verdict} "
            f"| {worst.ratio:.2f}: {worst.name}, against {worst.fastest_peer} |"
        )
    return "\n".join(rows)


def save_chart(measured: Measured, path: Path) -> None:
    """Save a chart with a dot for each case and a bar at each group's mean."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 0.3 * len(measured) + 1), layout="constrained")
    axes = figure.subplots()
    for row, (_, results) in enumerate(measured):
        ratios = [result.ratio for result in results]
        axes.scatter(ratios, [row] * len(ratios), s=14, color="tab:blue", alpha=0.4, linewidths=0)
        axes.scatter([geometric_mean(results)], [row], s=160, color="black", marker="|")
    axes.axvline(1, color="tab:red", linewidth=1)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(measured)), [group.title for group, _ in measured], fontsize=8)
    axes.invert_yaxis()
    axes.set_xlabel("the fastest peer's time over ours (dot: a case; bar: geometric mean)")
    figure.savefig(path, dpi=110)
