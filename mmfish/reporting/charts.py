"""Draws charts as SVG data URIs, whose size is independent of the amount of data.

Each `plot_*` function returns the `uris` of a `Figure`.
"""

from __future__ import annotations

import colorsys
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import PowerNorm, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mmfish.geometry.points import to_xy
from mmfish.io.regions import REGION_COLORS, Region
from mmfish.reporting.blocks import encode_data_uri
from mmfish.reporting.sample import Estimate

# Okabe and Ito's palette, which color-blind readers can distinguish.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
MAX_TIME_BINS = 300  # about 3 px each in a wide chart
_TEXT_COLOR = "#1c2733"
_MAX_LABELED_TRACKS, _MAX_MARKERS = 30, 60  # more overlap; chosen by eye
# Inches. On a 390 px screen with a scroll bar, the text of a narrow chart is 11 px high.
_NARROW_WIDTH, _WIDE_WIDTH = 4.5, 10.0
_LEFT_MARGIN, _BOTTOM_MARGIN, _TOP_MARGIN = 0.75, 0.52, 0.1
_STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#9aa5b1",
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": ["DejaVu Sans", "sans-serif"],
    "font.size": 10.5,
    "grid.color": "#e6eaee",
    "svg.fonttype": "none",
    "svg.hashsalt": "mmfish",
    "text.parse_math": False,
}


def plot_histogram(
    estimate: Estimate, labels: tuple[str, str], color: str, is_wide: bool
) -> list[str]:
    """Plot a histogram with a line at the mean and a band over its confidence interval."""
    values, mean, margin = estimate.values, estimate.mean, estimate.margin
    padding = max(0.05 * mean - np.ptp(values), 0) / 2
    bins = MaxNLocator(int(np.clip(2 * np.sqrt(len(values)), 12, 40)), steps=[1, 2, 5, 10])
    edges = np.round(bins.tick_values(values.min() - padding, values.max() + padding), 9)
    # Clipped, so that rounding of the edges drops no value.
    heights, _ = np.histogram(values.clip(edges[0], edges[-1]), edges)
    with _create_axes(*labels) as axes:
        axes.stairs(heights, edges, fill=True, color=color, alpha=0.8)
        axes.vlines(edges[1:], 0, heights, color="white", linewidth=0.8)
        axes.axvline(mean, color=_TEXT_COLOR, linewidth=1.3)
        if estimate.has_interval:
            axes.axvspan(max(mean - margin, 0), mean + margin, color=_TEXT_COLOR, alpha=0.15, lw=0)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        return _render_axes(axes, is_wide)


def plot_time_series(
    times: np.ndarray,
    series: Sequence[np.ndarray],
    labels: tuple[str, str],
    *,
    is_wide: bool = False,
    is_count: bool = False,
    y_max: float | None = None,
) -> list[str]:
    """Plot each of `series`. Beyond MAX_TIME_BINS values, plot the mean and range of each bin."""
    bins = np.arange(len(times)) * MAX_TIME_BINS // len(times)
    bin_times = pd.Series(times).groupby(bins).mean()
    with _create_axes(*labels) as axes:
        for values, color in zip(series, COLORS, strict=False):
            binned = pd.Series(values).groupby(bins).agg(["mean", "min", "max"])
            marker = "." if binned["mean"].count() <= _MAX_MARKERS else ""
            axes.plot(bin_times, binned["mean"], color=color, lw=1.3, marker=marker, clip_on=False)
            if len(times) > MAX_TIME_BINS:
                low, high = binned["min"], binned["max"]
                axes.fill_between(bin_times, low, high, color=color, alpha=0.18, linewidth=0)
        y_min = min(np.fmin.reduce(series, axis=None), 0)
        axes.set_ylim(y_min, y_max or 1.08 * max(axes.get_ylim()[1], 1 if is_count else 0))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_count))
        is_integer = bool((times == times.round()).all())
        axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=is_integer))
        return _render_axes(axes, is_wide)


def get_track_color(track_id: float) -> str:
    # Steps of the golden ratio keep consecutive ids far apart in hue.
    return to_hex(colorsys.hsv_to_rgb(0.618034 * track_id % 1, 0.9, 0.62 + 0.14 * (track_id % 3)))


def plot_trajectories(
    points: pd.DataFrame, size: np.ndarray, background: np.ndarray | None, regions: Sequence[Region]
) -> list[str]:
    """Plot `points` (track_id, x_px, y_px, follows_gap), sorted by track and then by time."""
    xy, colors = points[["x_px", "y_px"]].to_numpy(), points["track_id"].map(get_track_color)
    ends = np.flatnonzero(points["track_id"].diff() == 0)
    is_last = ~points["track_id"].duplicated(keep="last").to_numpy()
    with _create_map_axes(size) as axes:
        if background is not None:
            axes.imshow(background, extent=(0, size[0], size[1], 0), alpha=0.35, aspect="auto")
        _draw_regions(axes, regions)
        segments = LineCollection(
            list(np.stack([xy[ends - 1], xy[ends]], axis=1)),
            colors=list(colors.iloc[ends]),
            linewidths=np.where(points["follows_gap"].iloc[ends], 0.35, 1.5),
            capstyle="round",
        )
        axes.add_collection(segments).set_rasterized(True)
        x, y = xy[is_last].T
        axes.scatter(x, y, s=18, c=list(colors[is_last]), rasterized=True, zorder=3)
        if is_last.sum() <= _MAX_LABELED_TRACKS:
            for track_id, end in zip(points["track_id"][is_last], xy[is_last], strict=True):
                axes.annotate(f"{track_id:.0f}", end, (3, 2), textcoords="offset points")
        return _render_axes(axes, is_landscape(size), size)


def plot_occupancy(positions: np.ndarray, size: np.ndarray) -> list[str]:
    """Plot the percentage of the (N,) complex `positions` in each cell of a grid."""
    cell_count = np.clip(np.sqrt(len(positions)), 12, 48)
    bins = np.maximum(np.rint(cell_count * size / size.max()), 1).astype(int)
    x, y = to_xy(positions).clip(0, size).T
    counts, x_edges, y_edges = np.histogram2d(x, y, bins.tolist(), [(0, size[0]), (0, size[1])])
    percentages = np.ma.masked_equal(100 * counts.T / len(positions), 0)
    with _create_map_axes(size) as axes:
        # On a linear scale, one resting fish would hide all other positions.
        norm = PowerNorm(0.5, 0, percentages.max())
        mesh = axes.pcolormesh(
            x_edges, y_edges, percentages, cmap="YlGnBu", norm=norm, rasterized=True
        )
        bar = axes.inset_axes((1.02, 0, 0.025, 1))
        axes.figure.colorbar(mesh, cax=bar, format="%g%%", ticks=MaxNLocator(4))
        return _render_axes(axes, is_landscape(size), size)


def is_landscape(size: np.ndarray) -> bool:
    """Return whether the map of an image of this width and height spans the whole page."""
    return bool(size[0] > 1.3 * size[1])


def _draw_regions(axes: Axes, regions: Sequence[Region]) -> None:
    paths = [r.points if r.type == "line" else [*r.points, r.points[0]] for r in regions]
    colors = [get_region_color(region.type) for region in regions]
    axes.add_collection(LineCollection(paths, colors=colors, zorder=4)).set_rasterized(True)


def get_region_color(region_type: str) -> str:
    return "#{:02x}{:02x}{:02x}".format(*REGION_COLORS[region_type])


@contextmanager
def _create_map_axes(size: np.ndarray) -> Iterator[Axes]:
    with _create_axes("x (px)", "y (px)") as axes:
        axes.set(xlim=(0, size[0]), ylim=(size[1], 0))
        axes.grid(False)
        axes.spines[:].set_visible(True)
        yield axes


@contextmanager
def _create_axes(x_label: str, y_label: str) -> Iterator[Axes]:
    # Ignore the user's rcParams, which may enable LaTeX or external image files.
    with style.context(["default", _STYLE]):
        yield Figure().add_axes((0, 0, 1, 1), xlabel=x_label, ylabel=y_label)


def _render_axes(axes: Axes, is_wide: bool, map_size: np.ndarray | None = None) -> list[str]:
    """Render a wide chart again at the narrow width, to keep its text legible on phones."""
    uris, figure = [], axes.get_figure()
    assert isinstance(figure, Figure)
    for width in (_WIDE_WIDTH, _NARROW_WIDTH) if is_wide else (_NARROW_WIDTH,):
        plot_size = np.array([width - _LEFT_MARGIN - 0.2, 2.1])
        if map_size is not None:  # square pixels, and space for the color bar
            available = np.array([width - _LEFT_MARGIN - 0.8, 4.6 if is_wide else 3.3])
            plot_size = np.maximum(map_size * min(available / map_size), 0.3)
        height = plot_size[1] + _BOTTOM_MARGIN + _TOP_MARGIN
        figure.set_size_inches(width, height)
        box = np.array([[_LEFT_MARGIN, _BOTTOM_MARGIN], plot_size]) / (width, height)
        axes.set_position(tuple(box.ravel()))
        file, metadata = io.BytesIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", dpi=130, metadata=metadata)
        uris.append(encode_data_uri("svg+xml", file.getvalue()))
    return uris
