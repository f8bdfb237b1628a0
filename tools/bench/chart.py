"""Draws bench.py's ratios of start-up cost and steady run as one SVG chart."""

from pathlib import Path

from report import STARTUP_TARGET, STEADY_TARGET
from results import CaseResult

LABELS, PANEL, GAP, TOP, ROW = 130, 250, 60, 46, 24
MET, MISSED, INK = "#2b6cb0", "#dd6b20", "#222"


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def panel(left: int, title: str, ratios: list[float], target: float) -> list[str]:
    scale, bottom = PANEL / max(1.25, *ratios), TOP + ROW * len(ratios)
    shapes = [text(left, 18, title)]
    for ratio, label, y, dashes in [(1.0, "best peer", TOP - 6, "none"), (target, "target", bottom + 14, "4 3")]:
        line = f"M{left + ratio * scale:.0f} {TOP}V{bottom}"
        shapes.append(f'<path d="{line}" stroke="#999" stroke-dasharray="{dashes}"/>')
        shapes.append(text(left + ratio * scale, y, label, "middle"))
    for row, ratio in enumerate(ratios):
        y, width, colour = TOP + ROW * row + 4, max(ratio, 0) * scale, MET if ratio <= target else MISSED
        shapes.append(f'<rect x="{left}" y="{y}" width="{width:.1f}" height="{ROW - 8}" fill="{colour}"/>')
        shapes.append(text(left + width + 4, y + 12, f"{ratio:.2f}"))
    return shapes


def write_chart(path: Path, cases: list[CaseResult]) -> None:
    width, height = LABELS + 2 * (PANEL + GAP), TOP + ROW * len(cases) + 24
    startup, steady = [case.startup_ratio for case in cases], [case.steady_ratio for case in cases]
    shapes = [
        f'<rect width="{width}" height="{height}" fill="white"/>',
        *(text(LABELS - 8, TOP + ROW * row + 16, case.label, "end") for row, case in enumerate(cases)),
        *panel(LABELS, "Start-up cost, Preheat / best peer", startup, STARTUP_TARGET),
        *panel(LABELS + PANEL + GAP, "Steady run, Preheat / best peer", steady, STEADY_TARGET),
    ]
    style = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {style}>'
    path.write_text("\n".join([opening, *shapes, "</svg>\n"]))
