#!/usr/bin/env python3
"""Draw the ratios of the zoo and of the workloads as bars, side by side.

usage: chart.py ZOO WORKLOADS > CHART.svg

The files hold the lines of `compare_zoo.py --log` and of `compare.py --json`.
"""

import json
import statistics
import sys
from html import escape
from pathlib import Path
from typing import Any

PANEL, LABELS, FIGURES, TOP, ROW = 400, 125, 60, 84, 19
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#24292f}.note{fill:#6e7781}"
    ".name{text-anchor:end}.title{font-weight:600;font-size:15px}"
)

Result = dict[str, Any]
Ratios = dict[str, float]


def read_timings(path: str) -> list[Result]:
    """Held-out models are no part of the zoo's mean."""
    results = map(json.loads, filter(str.strip, Path(path).read_text().splitlines()))
    return [each for each in results if "step_ms" in each and not each.get("held_out")]


def ratios_of(timings: list[Result]) -> Ratios:
    """The largest first."""
    ours = {each["workload"]: each["step_ms"] for each in timings if "torch" not in each}
    ratios = {
        each["workload"]: each["step_ms"] / ours[each["workload"]]
        for each in timings
        if "torch" in each and each["workload"] in ours
    }
    return dict(sorted(ratios.items(), key=lambda each: -each[1]))


def draw_bar(place: int, name: str, ratio: float, scale: float) -> str:
    top, length = TOP + place * ROW, ratio * scale
    return (
        f'<text class="name" x="{LABELS - 10}" y="{top + 12}">{escape(name)}</text>'
        f'<rect x="{LABELS}" y="{top}" width="{length:.1f}" height="14" rx="2" fill="#2f81f7"/>'
        f'<text x="{LABELS + length + 8:.1f}" y="{top + 12}">{ratio:.2f}x</text>'
    )


def draw_panel(left: int, heading: str, ratios: Ratios, scale: float) -> list[str]:
    bottom, even = TOP + len(ratios) * ROW, LABELS + scale
    return [
        f'<g transform="translate({left})">',
        f'<text class="title" x="16" y="{TOP - 14}">{heading}</text>',
        *(draw_bar(place, *each, scale) for place, each in enumerate(ratios.items())),
        f'<path d="M{even:.1f} {TOP - 4}V{bottom}" stroke="#24292f" stroke-dasharray="3 3"/>',
        f'<text x="{even:.1f}" y="{bottom + 16}" text-anchor="middle">PyTorch</text>',
        "</g>",
    ]


def draw(zoo: Ratios, workloads: Ratios, setting: str) -> str:
    scale = (PANEL - LABELS - FIGURES) / max(1, *zoo.values(), *workloads.values())
    height = TOP + max(len(zoo), len(workloads)) * ROW + 28
    mean = statistics.geometric_mean(zoo.values())
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * PANEL} {height}" '
            f'width="{2 * PANEL}"><style>{STYLE}</style>',
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            '<text class="title" x="16" y="24">Training steps a second, against PyTorch</text>',
            f'<text class="note" x="16" y="43">{escape(setting)}</text>',
            *draw_panel(0, f"{len(zoo)} imported models: {mean:.2f}x on average", zoo, scale),
            *draw_panel(PANEL, "Models written in C", workloads, scale),
            "</svg>",
        ]
    )


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    zoo, workloads = map(read_timings, sys.argv[1:])
    if not ratios_of(zoo) or not ratios_of(workloads):
        sys.exit("each file needs both sides' times of at least one model")
    peer = next(each for each in workloads if "torch" in each)
    print(draw(ratios_of(zoo), ratios_of(workloads), f"{peer['device']}, PyTorch {peer['torch']}"))


if __name__ == "__main__":
    main()
