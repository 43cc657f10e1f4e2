"""The speed-ups as a bar chart."""

from collections.abc import Iterable

from bench.report import cells_of, speed_up
from bench.turns import Result

_LEFT, _TOP, _ROW, _UNIT = 190, 44, 22, 120


def svg(results: Iterable[Result]) -> str:
    cells = cells_of(results).items()
    bars = [
        (f"{model}, batch {batch}", ratio) for (model, batch, _), cell in cells if (ratio := speed_up(cell))
    ]
    greatest = max(ratio for _, ratio in bars)
    width, bottom = round(_LEFT + _UNIT * greatest + 60), _TOP + _ROW * len(bars)
    shapes = [
        f'<rect width="{width}" height="{bottom + 30}" fill="white"/>',
        f'<text x="{_LEFT}" y="24" font-weight="bold">Speed-up over the fastest peer</text>',
    ]
    for tick in range(1, int(greatest) + 1):
        x = _LEFT + _UNIT * tick
        shapes.append(f'<path d="M{x} {_TOP - 6}V{bottom}" stroke="#ccc"/>')
        shapes.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{tick}&#215;</text>')
    for row, (label, ratio) in enumerate(bars):
        y, length = _TOP + _ROW * row, round(_UNIT * ratio)
        shapes.append(f'<text x="{_LEFT - 8}" y="{y + 12}" text-anchor="end">{label}</text>')
        shapes.append(f'<rect x="{_LEFT}" y="{y}" width="{length}" height="16" fill="#c8552b"/>')
        shapes.append(f'<text x="{_LEFT + length + 6}" y="{y + 12}">{ratio:.2f}</text>')
    size = f'width="{width}" height="{bottom + 30}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *shapes, "</svg>\n"])
