"""`watch --report`: one HTML page, with no script and nothing to fetch."""

import math
from collections import Counter
from html import escape
from itertools import count

from onecopy._doctor.measure.usage import command_text
from onecopy._doctor.watch.diagnosis import Diagnosis
from onecopy._doctor.watch.history import History, Sample
from onecopy._doctor.watch.terminal import COLUMNS, cells_of
from onecopy._util.messages import printable, size_text

_WIDTH, _HEIGHT, _LEFT, _TOP = 860, 320, 76, 24
_SHARED = "shared memory"
_HUES = {_SHARED: 150, "main": 212, "rank": 262, "worker": 28, "helper": 0, "other": 340}
_MOST_LANES = 16  # of one role; the rest are drawn together
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 960px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.4em } h2 { font-size: 1.15em; margin: .3em 0 }
section { border-left: 4px solid #d43; padding: .1em 1em; margin: 1.2em 0 }
section.clean { border-color: #2a6 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .3em 1em; margin: .4em 0 }
dt, .note { opacity: .7 } dd { margin: 0 } code { background: #8882; padding: .1em .3em }
svg { width: 100% } text { fill: currentColor; font-size: 12px } line { stroke: #8884 }
.key { display: inline-block; margin-right: 1.2em }
.key i { display: inline-block; width: .8em; height: .8em }
table { border-collapse: collapse; width: 100%; font-size: .9em }
td, th { padding: .2em .6em; text-align: right; white-space: nowrap }
td, th { border-bottom: 1px solid #8883; vertical-align: top }
td:last-child, th:last-child { text-align: left; white-space: normal; width: 100% }
"""


def _layers(samples: list[Sample]) -> list[Counter[tuple[str, int]]]:
    """For each sample, the sizes by role and lane. A lane is one band of the chart.

    A new worker takes the lane of one that has ended.
    """
    layers = []
    lanes: dict[int, tuple[str, int]] = {}
    final_roles = {process.pid: process.role for _, usage in samples for process in usage.processes}
    for _, usage in samples:
        lanes = {process.pid: lanes[process.pid] for process in usage.processes if process.pid in lanes}
        sizes = Counter({(_SHARED, 0): usage.shared})
        for process in usage.processes:
            if process.pid not in lanes:
                role, taken = final_roles[process.pid], set(lanes.values())
                lanes[process.pid] = next((role, lane) for lane in count() if (role, lane) not in taken)
            role, lane = lanes[process.pid]
            sizes[role, min(lane, _MOST_LANES)] += process.pss - process._pages.pss_shared
        layers.append(sizes)
    return layers


def _colour(role: str, lane: int) -> str:
    return f"hsl({_HUES[role]} {0 if role == 'helper' else 62}% {48 + 11 * (lane % 3)}%)"


def _ticks(end: float, unit: float) -> list[float]:
    """Round positions for an axis from 0 to `end`, with at most six steps."""
    power = 10 ** math.floor(math.log10(end / unit / 6))
    step = unit * next(factor * power for factor in (1, 2, 5, 10) if end / unit / (factor * power) <= 6)
    return [step * number for number in range(int(end / step) + 1)]


def _time_unit(seconds: float) -> tuple[int, str]:
    if seconds > 3 * 3600:
        return 3600, "h"
    return (60, "min") if seconds > 300 else (1, "s")


def _stacking_order(band: tuple[str, int]) -> tuple[int, int]:
    role, lane = band
    return list(_HUES).index(role), lane


def _timeline(history: History) -> str:
    """A stacked SVG chart of each process's memory over time."""
    samples, peak = history.samples, history.peak.usage
    layers, end = _layers(samples), max(samples[-1].seconds, 1)
    shown_limit = peak.limit if peak.limit is not None and peak.limit <= 3 * peak.total else None
    top = 1.08 * max(peak.total, shown_limit or 0, 1 << 20)

    def x(seconds: float) -> str:
        return f"{_LEFT + _WIDTH * seconds / end:.1f}"

    def y(size: float) -> str:
        return f"{_TOP + _HEIGHT * (1 - size / top):.1f}"

    def rule(size: float, attributes: str = "") -> str:
        return f'<line x1="{x(0)}" x2="{x(end)}" y1="{y(size)}" y2="{y(size)}" {attributes}/>'

    parts: list[str] = []
    unit, name = (1 << 30, "GiB") if top > 4 << 30 else (1 << 20, "MiB")
    for size in _ticks(top, unit):
        label = f'<text x="{_LEFT - 6}" y="{y(size)}" dy="4" text-anchor="end">{size / unit:,g} {name}</text>'
        parts += rule(size), label
    unit, name = _time_unit(end)
    for time in _ticks(end, unit):
        parts.append(
            f'<text x="{x(time)}" y="{y(0)}" dy="18" text-anchor="middle">{time / unit:g} {name}</text>'
        )
    lanes = sorted({lane for sizes in layers for lane in sizes}, key=_stacking_order)
    times, floor = [x(sample.seconds) for sample in samples], [0] * len(samples)
    for role, lane in lanes:
        ceiling = [height + sizes[role, lane] for height, sizes in zip(floor, layers, strict=True)]
        edge = [*zip(times, ceiling, strict=True), *reversed([*zip(times, floor, strict=True)])]
        points = " ".join(f"{time},{y(size)}" for time, size in edge)
        most = size_text(max(sizes[role, lane] for sizes in layers))
        band = role if role == _SHARED else f"{role} {lane + 1}"
        title = f"{band}: at most {most}"
        parts.append(
            f'<polygon points="{points}" fill="{_colour(role, lane)}"><title>{title}</title></polygon>'
        )
        floor = ceiling
    if peak.limit is not None:
        label = f"{peak._limit_name}: {size_text(peak.limit)}"
        if shown_limit is None:
            height = top
            label += ", far above"
        else:
            height = shown_limit
            parts.append(rule(height, 'style="stroke:#d43" stroke-dasharray="6 4"'))
        parts.append(f'<text x="{x(end)}" y="{y(height)}" dy="-6" text-anchor="end">{escape(label)}</text>')
    roles = dict.fromkeys(role for role, _ in lanes)
    keys = "".join(
        f'<span class="key"><i style="background:{_colour(role, 0)}"></i> {role}</span>' for role in roles
    )
    box = f"0 0 {_LEFT + _WIDTH + 24} {_TOP + _HEIGHT + 28}"
    return (
        f'<h2>Memory by process</h2><svg viewBox="{box}" role="img" aria-label="Memory by process over time">'
        f"{''.join(parts)}</svg><p>{keys}</p>"
        '<p class="note">Each band is one process\'s PSS, so shared pages count once.</p>'
    )


def _at_the_peak(peak: Sample) -> str:
    rows = ["".join(f"<td>{escape(cell)}" for cell in cells_of(process)) for process in peak.usage.processes]
    head = "".join(f"<th>{name}" for name in COLUMNS)
    return (
        f"<h2>At the peak, after {peak.seconds:,.0f} s</h2><p>{escape(str(peak.usage))}</p>"
        f"<table><tr>{head}<tr>{'<tr>'.join(rows)}</table>"
    )


def _section(diagnosis: Diagnosis) -> str:
    items = "".join(
        f"<dt>{label}<dd>" + (f"<code>{escape(text)}</code>" if is_code else escape(text))
        for label, text, is_code in diagnosis.parts()
    )
    return (
        f'<section class="{diagnosis.kind}"><h2>{escape(diagnosis.headline)}</h2><dl>{items}</dl></section>'
    )


def page_of(history: History, verdict: list[Diagnosis]) -> str:
    command = escape(printable(command_text(history.arguments)))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>onecopy watch: {command}</title><style>{_STYLE}</style>"
        f"<h1>onecopy watch</h1><p><code>{command}</code></p><p>{history.outcome()}</p>"
        + "".join(map(_section, verdict))
        + (_timeline(history) + _at_the_peak(history.peak) if history.samples else "")
        + "</html>"
    )
