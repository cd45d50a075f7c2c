"""Each alarming measure over the history, with its usual band."""

from collections.abc import Sequence
from textwrap import fill
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from shardfuse.diagnostics.drift.findings import WORDING, Finding
from shardfuse.diagnostics.drift.verdicts import Verdict
from shardfuse.io.escaping import abridged, printable
from shardfuse.plots.figures import COLOURS, DATA, INK

MOST_PANELS = 12
ALARM = COLOURS[5]


def history_figure(verdicts: Sequence[Verdict]) -> Figure:
    """Without an alarm, it shows the measure of each table that came closest to one."""
    panels = [(verdict, finding) for verdict in verdicts for finding in verdict.findings]
    panels = panels or [(verdict, finding) for verdict in verdicts for finding in verdict.closest]
    panels = sorted(
        panels, key=lambda panel: panel[0].findings.index(panel[1]) if panel[0].alarm else 0
    )
    shown = panels[:MOST_PANELS]
    across = 1 if len(shown) < 3 else 2
    down = max(1, -(-len(shown) // across))
    figure = Figure(figsize=(6.5 if across == 1 else 10, 2.2 * down + 0.4))
    for place, (verdict, finding) in enumerate(shown):
        _panel(figure.add_subplot(down, across, place + 1), verdict, finding)
    alarms = sum(verdict.alarm for verdict in verdicts)
    title = f"{alarms} of {len(verdicts)} unlike the history" if alarms else "No alarm"
    more = f"; {len(shown)} of {len(panels)} findings shown" * (len(panels) > len(shown))
    figure.suptitle(f"{title}{more}. The band is the usual range.", fontsize=9)
    return figure


def _panel(axes: Any, verdict: Verdict, finding: Finding) -> None:
    axes.set_title(fill(printable(f"{abridged(verdict.file)}: {finding.message}"), 70), loc="left")
    if finding.measure is None or finding.usual is None:
        axes.set_axis_off()
        return
    count, names = len(finding.history), verdict.shard_names
    axes.axhspan(*finding.usual, color=DATA)
    axes.plot(finding.history, ".-", color=INK, linewidth=0.6, markersize=4 if count < 100 else 1.5)
    axes.plot([count], [finding.value], "D", color=ALARM if verdict.alarm else COLOURS[0])
    ticks = [
        int(at)
        for at in MaxNLocator(3, integer=True).tick_values(0, count)
        if 0 <= at < 0.8 * count
    ]
    axes.set_xticks([*ticks, count], [*(abridged(names[at], 18) for at in ticks), "checked"])
    if WORDING[finding.measure.name][1]:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
