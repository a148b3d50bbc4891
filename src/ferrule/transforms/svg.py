"""Boxes, arrows and lines of text as SVG. It has no ids or style sheet, which would leak between a notebook's cells."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree import ElementTree

from rich.cells import cell_len

#: In pixels: the height of a line of text, the room around things, and the length of a short arrow.
LINE, MARGIN, GAP = 16, 10, 22
_FONT, _CHARACTER = 12, 7.3
_INK = "#334155"

Point = tuple[int, int]


class Canvas:
    """It grows to hold what is put on it."""

    def __init__(self) -> None:
        self.width = self.height = 0
        self._group = ElementTree.Element("g")

    def _add(self, tag: str, right: int, bottom: int, **attributes: object) -> ElementTree.Element:
        self.width, self.height = max(self.width, right), max(self.height, bottom)
        return ElementTree.SubElement(self._group, tag, _spelled(attributes))

    def text(self, x: int, y: int, lines: Sequence[str], *, bold: bool = False) -> None:
        for row, line in enumerate(map(_printable, lines), 1):
            right, bottom = x + round(cell_len(line) * _CHARACTER), y + row * LINE
            weight = "bold" if bold else "normal"
            self._add("text", right, bottom, x=x, y=bottom - 4, font_weight=weight).text = line

    def rectangle(self, left: int, top: int, right: int, bottom: int, fill: str) -> None:
        size = {"width": right - left, "height": bottom - top}
        self._add("rect", right, bottom, x=left, y=top, **size, rx=5, fill=fill, stroke=_INK)

    def arrow(self, *points: Point) -> None:
        """Its last stretch is level or upright."""
        (x0, y0), (x, y) = points[-2:]
        dx, dy = (x > x0) - (x < x0), (y > y0) - (y < y0)
        head = [(x, y), *((x - 7 * dx + side * dy, y - 7 * dy + side * dx) for side in (-3, 3))]
        self._add("polyline", x, y, points=_path(points), fill="none", stroke=_INK)
        self._add("polygon", x, y, points=_path(head), fill=_INK)

    def paste(self, x: int, y: int, other: Canvas, *, framed: bool = False) -> None:
        if framed:
            self.rectangle(x, y, x + other.width + 2 * MARGIN, y + other.height + 2 * MARGIN, "white")
            x, y = x + MARGIN, y + MARGIN
        self._add("g", x + other.width, y + other.height, transform=f"translate({x} {y})").extend(
            other._group
        )

    def document(self, title: str) -> str:
        width, height = self.width + MARGIN, self.height + MARGIN
        look = {"viewBox": f"0 0 {width} {height}", "font_family": "monospace", "font_size": _FONT}
        size = {"width": width, "height": height}
        root = ElementTree.Element("svg", _spelled({"xmlns": "http://www.w3.org/2000/svg", **size, **look}))
        ElementTree.SubElement(root, "title").text = title
        ElementTree.SubElement(root, "rect", _spelled({**size, "fill": "white"}))  # for pages that are dark
        root.append(self._group)
        return ElementTree.tostring(root, encoding="unicode")


def _spelled(attributes: dict[str, object]) -> dict[str, str]:
    return {name.replace("_", "-"): str(value) for name, value in attributes.items()}


def _path(points: Sequence[Point]) -> str:
    return " ".join(f"{x},{y}" for x, y in points)


def _printable(text: str) -> str:
    """XML can't hold most control characters at all, so they are written as Python would."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
