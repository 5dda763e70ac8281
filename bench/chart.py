#!/usr/bin/env python3
"""Draw the ratios of `compare.py --json` as bars.

usage: chart.py < RESULTS > CHART.svg
"""

import json
import sys
from html import escape
from typing import Any

WIDTH, LABELS, FIGURES, TOP, ROW = 720, 130, 170, 56, 26
STYLE = (
    "text{font:13px system-ui,sans-serif;fill:#24292f}.note{fill:#6e7781}"
    ".name{text-anchor:end}.title{font-weight:600;font-size:15px}"
)

Result = dict[str, Any]


def draw_bar(place: int, ours: Result, theirs: Result, scale: float) -> str:
    ratio = theirs["step_ms"] / ours["step_ms"]
    top, length = TOP + place * ROW, ratio * scale
    return (
        f'<text class="name" x="{LABELS - 10}" y="{top + 14}">{escape(ours["workload"])}</text>'
        f'<rect x="{LABELS}" y="{top}" width="{length:.1f}" height="19" rx="2" fill="#2f81f7"/>'
        f'<text x="{LABELS + length + 8:.1f}" y="{top + 14}">{ratio:.2f}x<tspan class="note" '
        f'dx="8">{ours["step_ms"]:.3g} / {theirs["step_ms"]:.3g} ms</tspan></text>'
    )


def draw(pairs: list[tuple[Result, Result]]) -> str:
    scale = (WIDTH - LABELS - FIGURES) / max(1, *(b["step_ms"] / a["step_ms"] for a, b in pairs))
    bottom, even = TOP + len(pairs) * ROW, LABELS + scale
    setting = escape(f"{pairs[0][0]['device']}, PyTorch {pairs[0][1]['torch']}")
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 28}" '
            f'width="{WIDTH}"><style>{STYLE}</style>',
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            '<text class="title" x="16" y="24">Training steps a second, against PyTorch</text>',
            f'<text class="note" x="16" y="43">{setting}</text>',
            *(draw_bar(place, *pair, scale) for place, pair in enumerate(pairs)),
            f'<path d="M{even:.1f} {TOP - 4}V{bottom}" stroke="#24292f" stroke-dasharray="3 3"/>',
            f'<text x="{even:.1f}" y="{bottom + 16}" text-anchor="middle">PyTorch</text>',
            "</svg>",
        ]
    )


def main() -> None:
    results = [json.loads(line) for line in sys.stdin if line.strip()]
    if not results or len(results) % 2:
        sys.exit("chart.py reads the pairs of lines that `compare.py --json` prints")
    print(draw(list(zip(results[::2], results[1::2], strict=True))))


if __name__ == "__main__":
    main()
