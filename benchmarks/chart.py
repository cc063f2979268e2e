"""The forwarding table as a bar chart in SVG."""

from html import escape

from benchmarks.table import Table

_COLOURS = {"logsidecar": "#0b6bcb", "Fluent Bit": "#d9822b", "rsyslog": "#8a939b"}
_WIDTH, _LEFT, _LONGEST, _BAR, _GAP = 820, 250, 420, 18, 14


def bars(table: Table) -> str:
    title, *_ = table.columns
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    most = max(row[tool] or 0 for row in rows for tool in _COLOURS)
    shapes = [f'<text x="{_LEFT}" y="26" font-weight="bold">{title}; more is better</text>']
    y = 42
    for row in rows:
        name = escape(row[title])
        shapes.append(f'<text x="{_LEFT - 10}" y="{y + 13}" text-anchor="end">{name}</text>')
        for tool in filter(row.get, _COLOURS):
            width = round(_LONGEST * row[tool] / most)
            shapes += [
                f'<rect x="{_LEFT}" y="{y}" width="{width}" height="{_BAR - 2}" '
                f'fill="{_COLOURS[tool]}"/>',
                f'<text x="{_LEFT + width + 6}" y="{y + 13}">{row[tool]:,.0f} {tool}</text>',
            ]
            y += _BAR
        y += _GAP
    frame = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y}" width="{_WIDTH}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="#fff"/>',
    )
    return "\n".join([*frame, *shapes, "</svg>\n"])
