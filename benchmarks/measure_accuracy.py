"""Measures the errors of the line fits and of the marker's scale, without a model.

python benchmarks/measure_accuracy.py MASKS
"""

import argparse
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from rendered_board import BoardView

from mmfish.geometry.line_fit import AXIS_ANGLES, AxisMethod, fit_extent
from mmfish.geometry.midline import fit_directed_extent
from mmfish.geometry.polylines import compute_polygon_area
from mmfish.geometry.tracing import trace_mask
from mmfish.inference.mask_predictor import build_outlined_fish
from mmfish.io.masks import read_mask_file
from mmfish.io.media.listing import list_media_files
from mmfish.morphometry.marker import Marker
from mmfish.morphometry.measurer import FishMeasurer
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.synthetic import Scene, Swimmer

ANGLES = range(8, 360, 23)


def measure_outline(outline: np.ndarray, method: AxisMethod = "line") -> np.ndarray:
    extent = fit_extent(outline, method)
    return np.array([extent.length, extent.width, compute_polygon_area(outline)])


def print_errors(
    title: str, measured: list[np.ndarray], expected: list[np.ndarray] | np.ndarray
) -> None:
    errors = 100 * np.abs(np.array(measured) / expected - 1)
    print(f"  {title:24} mean {errors.mean(axis=0).round(2)}  worst {errors.max(axis=0).round(2)}")


def rotate_mask(mask: np.ndarray, degrees: float) -> np.ndarray:
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    side, center = int(np.hypot(width, height)) + 8, (x + width / 2, y + height / 2)
    matrix = cv2.getRotationMatrix2D(center, degrees, 1)
    matrix[:, 2] += side / 2 - np.array(center)
    return cv2.warpAffine(mask * np.uint8(255), matrix, (side, side)) > 127


def benchmark_masks(directory: Path) -> None:
    masks = [read_mask_file(file) > 0 for file in list_media_files(directory)]
    outlines = [trace_mask(mask)[0] for mask in masks]
    expected = [measure_outline(outline) for outline in outlines]
    print(f"{len(masks)} masks, each method against the line fit")
    for method in list(AXIS_ANGLES)[1:]:
        print_errors(method, [measure_outline(outline, method) for outline in outlines], expected)

    print(f"The same masks rotated by {len(ANGLES)} angles, each method against itself unrotated")
    rotated_outlines = [
        trace_mask(rotate_mask(mask, degrees))[0] for mask, degrees in product(masks, ANGLES)
    ]
    for method in AXIS_ANGLES:
        unrotated = np.repeat(
            [measure_outline(outline, method) for outline in outlines], len(ANGLES), axis=0
        )
        print_errors(
            method, [measure_outline(outline, method) for outline in rotated_outlines], unrotated
        )
    right_facing_count = sum(fit_directed_extent(outline).direction[0] > 0 for outline in outlines)
    print(f"  {right_facing_count} of the masks face right")


def benchmark_rendered_fish() -> None:
    rng = np.random.default_rng(0)
    for limit in (45, 180):
        outlines, expected = [], []
        for heading, girth in rng.uniform((-limit, 0.8), (limit, 1.6), (50, 2)):
            scene = Scene([Swimmer(400, 400, heading, 600, girth=girth)], (800, 800))
            outlines += trace_mask(scene.mask(0))
            expected.append(np.array([*scene.fish.rotated_boxes[0, 2:4], scene.fish.areas[0]]))
        print(f"50 rendered fish within {limit} degrees of horizontal, against the ground truth")
        for method in AXIS_ANGLES:
            print_errors(
                method, [measure_outline(outline, method) for outline in outlines], expected
            )


def benchmark_tilted_camera() -> None:
    print("A rendered fish beside a marker, under a camera tilted by up to 40 degrees")
    outline = Scene([Swimmer(300, 290, 5, 330)]).fish.outlines[0][0]
    views = [
        BoardView(tilt, tilt_axis) for tilt in (10, 25, 40) for tilt_axis in (20, 110, 200, 290)
    ]
    for title, marker in (("printed marker", Marker()), ("one 150 mm code", Marker(150, None))):
        measured = []
        for view in views:
            scale = ScaleSource(marker=marker).find_scale(view.render_image(marker))
            fish = build_outlined_fish(trace_mask(view.render_mask(outline)))
            millimeters = FishMeasurer().measure_fish(fish, view.size, scale)[0].millimeters or {}
            measured.append(np.array([millimeters[name] for name in ("length", "width", "area")]))
        print_errors(title, measured, measure_outline(outline))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("masks", type=Path, help="a directory of masks, one fish in each")
    directory = parser.parse_args().masks
    np.set_printoptions(suppress=True)
    print("Errors in percent, as [length width area]")
    benchmark_masks(directory)
    benchmark_rendered_fish()
    benchmark_tilted_camera()
