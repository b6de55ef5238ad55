"""Draws a plan as SVG: steps from left to right, and offsets in the arena from the bottom up."""

from __future__ import annotations

from xml.etree.ElementTree import Element, ElementTree, SubElement

from nativert.cli.text import size
from nativert.model.inspection import Inspection
from nativert_executor.errors import printable

_LEFT, _TOP, _WIDTH, _HEIGHT = 90, 56, 1080, 520
_COLOURS = ("#4e79a7", "#f28e2b", "#59a14f", "#b07aa1", "#76b7b2", "#edc948", "#9c755f")
_TICKS = 4


def draw(found: Inspection, title: str) -> ElementTree:
    """Each buffer is a rectangle, coloured by the kind of step that starts it, with a tooltip."""
    steps, top = max(len(found.steps), 1), max(found.arena_bytes, 1)

    def x(step: float) -> float:
        return _LEFT + _WIDTH * step / steps

    def y(offset: float) -> float:
        return _TOP + _HEIGHT * (1 - offset / top)

    whole = {"width": _LEFT + _WIDTH + 30, "height": _TOP + _HEIGHT + 50}
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", style="font: 13px sans-serif")
    svg.set("viewBox", "0 0 {width} {height}".format(**whole))
    _add(svg, "rect", fill="white", **whole)
    _add(svg, "rect", x=_LEFT, y=_TOP, width=_WIDTH, height=_HEIGHT, fill="#f4f4f4")
    heading = f"{title}: arena {size(found.arena_bytes)}, lower bound {size(found.live_bytes)}"
    _add(svg, "text", heading, x=_LEFT, y=22, font_size=16)

    kinds = dict.fromkeys(step.kind for step in found.steps)
    colours = {kind: _COLOURS[i % len(_COLOURS)] for i, kind in enumerate(kinds)}
    for place, (kind, colour) in enumerate(colours.items()):
        _add(svg, "text", f"■ {kind}", x=_LEFT + 110 * place, y=44, fill=colour)
    for slot in found.slots:
        first, end = found.steps[min(slot.lower, steps - 1)], max(slot.upper, slot.lower + 1)
        corner = {"x": x(slot.lower), "y": y(slot.offset + slot.size)}
        extent = {"width": x(end) - corner["x"], "height": y(slot.offset) - corner["y"]}
        style = {"fill": colours[first.kind], "stroke": "white", "stroke_width": 0.5}
        where = f"{size(slot.size)} at offset {slot.offset}, steps {slot.lower} to {end - 1}"
        box = _add(svg, "rect", None, **corner, **extent, **style)
        _add(box, "title", f"{', '.join(slot.tensors)}: {where}")

    bound, dashed = y(found.live_bytes), {"stroke": "#c00", "stroke_dasharray": "6 4"}
    _add(svg, "line", None, x1=x(0), x2=x(steps), y1=bound, y2=bound, **dashed)
    for tick in range(_TICKS + 1):
        offset, step = top * tick / _TICKS, steps * tick // _TICKS
        _add(svg, "text", size(offset), x=_LEFT - 8, y=y(offset) + 4, text_anchor="end")
        _add(svg, "text", str(step), x=x(step), y=y(0) + 18, text_anchor="middle")
    _add(svg, "text", "step", x=x(steps / 2), y=y(0) + 40, text_anchor="middle")
    return ElementTree(svg)


def _add(parent: Element, tag: str, text: str | None = None, /, **attributes: object) -> Element:
    spelt = {
        name.replace("_", "-"): f"{value:.2f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    element = SubElement(parent, tag, spelt)
    element.text = text and printable(text)
    return element
