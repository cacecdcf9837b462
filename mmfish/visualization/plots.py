"""Plots of a training run and of its shape model."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from mmfish.io.atomic import write_atomically
from mmfish.shape import ShapeModel

Curves = dict[str, list[tuple[float, float]]]
# The fish length in pixels and the perturbation of the anchor fish paper's Figures 6 and 7.
PAPER_SIZE, PAPER_PERTURBATION = 100, (5, 5, 10)
MAX_MODE_COUNT = 8
CURVE_METRICS = ("AP50", "AP", "visibility_F1", "head_tail_PCK@0.2", "IoU")


def plot_curves(curves: Curves, path: Path) -> None:
    """Plot the loss and the validation scores, each a list of (fraction of the run, value)."""
    figure = Figure(figsize=(9, 3.4), layout="tight")
    loss_axes, score_axes = figure.subplots(1, 2)
    for name, points in curves.items():
        fractions, values = np.array(points).T
        if name == "loss":
            loss_axes.plot(100 * fractions, values)
        elif name in ("AP", "AP50", "AP75", "IoU"):
            score_axes.plot(100 * fractions, values, "o-", label=name)
            score_axes.legend()
    loss_axes.set(xlabel="% of the run", ylabel="training loss")
    score_axes.set(xlabel="% of the run", ylabel="on a sample of val", xlim=(0, 102))
    _save_figure(figure, path)


def plot_learning_curve(rows: list[dict[str, Any]], path: Path) -> None:
    """Plot metrics against training set size. Each row has "model", "images" and its metrics."""
    metric_names = [name for name in CURVE_METRICS if any(name in row for row in rows)]
    figure = Figure(figsize=(3 * len(metric_names) + 0.5, 3.2), layout="tight")
    for name, axes in zip(
        metric_names, figure.subplots(1, len(metric_names), squeeze=False)[0], strict=True
    ):
        for model in dict.fromkeys(row["model"] for row in rows):
            points = [
                (row["images"], row.get(name, np.nan)) for row in rows if row["model"] == model
            ]
            axes.plot(*np.array(points).T, "o-", label=model)
        axes.set(xlabel="labelled images", ylabel=name, ylim=(-0.02, 1.02))
    figure.axes[0].legend()
    _save_figure(figure, path)


def plot_shape_model(shape: ShapeModel, directory: Path) -> None:
    """Plot the shape modes and their eigenvalues, as the anchor fish paper's Figures 6 and 7."""
    original = shape.head_aligned.apply_scale(PAPER_SIZE)
    models = {"original": original, "augmented": original.apply_perturbation(*PAPER_PERTURBATION)}
    mode_count = min(len(original.variances), MAX_MODE_COUNT)
    edges = np.array(shape.skeleton.edges or [(shape.skeleton.head, shape.skeleton.tail)])
    steps = np.linspace(-3, 3, 11)

    figure = Figure(figsize=(1.4 * mode_count, 5.4))
    axes = figure.add_axes((0.03, 0.02, 0.95, 0.9), aspect="equal")
    for row, (name, model) in enumerate(models.items()):
        for mode in range(mode_count):
            offset = np.sqrt(model.variances[mode]) * model.directions[mode]
            shapes = (model.mean + steps[:, None] * offset).reshape(len(steps), -1, 2)
            lines = (shapes + np.array([110 * mode, 230 * row]))[:, edges].reshape(-1, 2, 2)
            colors = np.repeat(steps, len(edges))
            axes.add_collection(LineCollection(lines, array=colors, cmap="coolwarm", lw=0.8))
            axes.text(110 * mode, 230 * row - 28, f"{name} {mode + 1}", ha="center", size=8)
    axes.autoscale()
    axes.set_ylim(top=-45, bottom=axes.get_ylim()[1])
    axes.set_axis_off()
    figure.suptitle("Each mode from -3 (blue) to +3 (red) standard deviations, head up", size=10)
    _save_figure(figure, directory / "shape-modes.png")

    figure = Figure(figsize=(5, 3.4), layout="tight")
    axes = figure.subplots()
    for name, model in models.items():
        axes.plot(np.arange(len(model.variances)) + 1, model.variances, ".-", label=name)
    axes.set_yscale("symlog", linthresh=1)
    axes.set(xlabel="component", ylabel="eigenvalue (px²)")
    axes.legend()
    _save_figure(figure, directory / "shape-eigenvalues.png")


def _save_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path) as scratch:
        figure.savefig(scratch, dpi=110)
