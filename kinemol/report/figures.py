"""The figure class, panel layout, colours and residue axis that all plots use."""

import io

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colorizer import ColorizingArtist
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from kinemol.protein.structure import Structure

BLUE = "#1f5f8b"
ORANGE = "#d9772b"
GREY = "#59626b"

_FIGURE_WIDTH_INCHES = 9
_LEFT_MARGIN = 0.085  # of each panel, as a fraction of the figure's width
_BOTTOM_MARGIN_INCHES = 0.55
_VERTICAL_MARGINS_INCHES = 0.88  # bottom and top together


class NotebookFigure(Figure):
    """A matplotlib figure that a notebook shows without pyplot."""

    def to_svg(self) -> str:
        """Return the figure as an `<svg>` element for inclusion in HTML."""
        buffer = io.StringIO()
        with rc_context({"svg.fonttype": "none"}):  # text elements are smaller and faster than paths, and searchable
            self.savefig(buffer, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        document = buffer.getvalue()
        return document[document.index("<svg") :]

    def _repr_svg_(self) -> str:
        return self.to_svg()


def create_panels(
    *axis_labels: tuple[str, str], height_inches: float = 3.0, right_margin: float = 0.02
) -> tuple[NotebookFigure, list[Axes]]:
    """Return a figure and its row of panels. The margins are fixed, because fitting them needs a second draw.

    Args:
        axis_labels: The x and y labels of each panel.
        height_inches: The height of the figure.
        right_margin: The space to the right of each panel, as a fraction of the figure's width.
    """
    figure = NotebookFigure(figsize=(_FIGURE_WIDTH_INCHES, height_inches))
    column_width = 1 / len(axis_labels)
    bottom = _BOTTOM_MARGIN_INCHES / height_inches
    width = column_width - _LEFT_MARGIN - right_margin
    height = 1 - _VERTICAL_MARGINS_INCHES / height_inches
    panels = []
    for index, (x_label, y_label) in enumerate(axis_labels):
        left = index * column_width + _LEFT_MARGIN
        axes = figure.add_axes((left, bottom, width, height), xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=5)
        panels.append(axes)
    return figure, panels


def add_legend(axes: Axes) -> None:
    """Add a horizontal legend above `axes`."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=5, frameon=False, borderaxespad=0, columnspacing=1)


def add_colour_bar(axes: Axes, image: ColorizingArtist, label: str) -> None:
    """Add the colour bar of `image`, with `label`, to the right of `axes`."""
    axes.figure.colorbar(image, axes.inset_axes((1.04, 0, 0.04, 1)), label=label, ticks=MaxNLocator(4))


def format_residue_axis(axis: Axis, structure: Structure, max_interval_count: int = 5) -> None:
    """Label an `axis` of residue indices with the author's numbering in `structure`."""

    def format_tick(value: float, _position: int) -> str:
        index = int(np.clip(value, 0, len(structure) - 1))
        label = f"{structure.residue_numbers[index]}{structure.insertion_codes[index]}"
        if len(structure.chains) > 1:
            label = f"{structure.chain_ids[index]}:{label}"
        return label.replace("$", r"\$")  # matplotlib would parse it as mathtext

    axis.set_major_locator(MaxNLocator(max_interval_count, integer=True))
    axis.set_major_formatter(FuncFormatter(format_tick))
