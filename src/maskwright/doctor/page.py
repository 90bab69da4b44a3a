"""Renders a diagnosis as a self-contained HTML page without scripts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from maskwright.doctor.report import Diagnosis, Table
from maskwright.doctor.trace import Trace
from maskwright.pages import page_template
from maskwright.reporting import printable

_HEIGHT = 140
_MOST_LABELS = 8
_KL_DECADES = (-8, 2)
_VISIBLE = str.maketrans({" ": "·", "\n": "↵", "\t": "→", "\r": "␍"})


class _Plot(NamedTuple):
    title: str
    ticks: list[tuple[float, str]]
    lines: dict[str, list[tuple[float, float]]]
    """The points of each line, by its CSS class."""


def page(diagnosis: Diagnosis, trace: Trace) -> str:
    template = page_template(
        __package__, "page.html", visible=lambda text: printable(text.translate(_VISIBLE)), printable=printable
    )
    count = len(trace.steps)
    # In percent of the width, so that a narrow screen does not shrink the labels.
    xs = [round(100 * (index + 0.5) / (count + 1), 2) for index in range(count + 1)]
    return template.render(
        diagnosis=diagnosis,
        table=Table.of(diagnosis),
        trace=trace,
        plots=[plot for plot in _plots(trace, xs) if any(plot.lines.values())],
        xs=xs,
        labelled=range(0, count, max(1, math.ceil(count / _MOST_LABELS))),
        height=_HEIGHT,
    )


def _plots(trace: Trace, xs: Sequence[float]) -> list[_Plot]:
    def line(heights: Sequence[float | None]) -> list[tuple[float, float]]:
        return [(x, _y(height)) for x, height in zip(xs, heights, strict=False) if height is not None]

    low, high = _KL_DECADES

    def kl_height(kl: float) -> float:
        return (math.log10(min(max(kl, 10**low), 10**high)) - low) / (high - low)

    chosen = line([step.probability for step in trace.steps])
    refused = line([step.refused_probability for step in trace.steps])
    gaps = line([None if step.kl is None else kl_height(step.kl) for step in trace.steps])
    decades = [(_y(kl_height(10**power)), f"1e{power}") for power in range(low, high + 1, 2)]
    return [
        _Plot(
            "Probability before the mask",
            [(_y(p), f"{p:g}") for p in (0, 0.5, 1)],
            {"chosen": chosen, "refused": refused},
        ),
        _Plot("KL from plain transformers, in nats", decades, {"gap": gaps}),
    ]


def _y(height: float) -> float:
    return round(_HEIGHT * (1 - height), 1)
