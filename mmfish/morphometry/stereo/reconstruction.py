"""Reconstructs the fish of one pair of frames in 3D: lengths, uncertainties and flags."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmfish.morphometry.flags import flag_cut
from mmfish.morphometry.stereo.bodies import (
    BOX,
    KEYPOINTS,
    OUTLINE,
    POSITIONS,
    Bodies,
    compute_chords,
)
from mmfish.morphometry.stereo.geometry import EpipolarGeometry
from mmfish.morphometry.stereo.pairing import ImagePair, pair_bodies
from mmfish.morphometry.stereo.patches import align_bodies
from mmfish.morphometry.stereo.search import search_bodies

# The standard deviation of each coordinate of a head or tail point: the larger of a fraction of
# the length and a number of pixels. The limits of the flags below were also chosen empirically.
POINT_DEVIATION, MIN_POINT_DEVIATION_PX = 0.01, 1.0
MAX_BODY_ANGLE_DEG = 50.0
MAX_RESIDUAL, MIN_RESIDUAL_LIMIT_PX = 0.07, 2.0  # the first in body lengths
MAX_RELATIVE_DEVIATION = 0.1
# A refinement is used if its patches correlate and it moves the ends by little, in body lengths.
_MIN_REFINED_CORRELATION, _MAX_REFINEMENT = 0.6, 0.08

Row = dict[str, Any]
_POINT_NAMES = ("tail_x_px", "tail_y_px", "head_x_px", "head_y_px", "x_px", "y_px")
PIXEL_COLUMNS = (*_POINT_NAMES, *(f"right_{name}" for name in _POINT_NAMES))
METRIC_COLUMNS = (
    *("length_mm", "length_sd_mm", "range_mm", "body_angle_deg", "x_mm", "y_mm", "z_mm"),
)


@dataclass
class Correspondences:
    """N fish of one view, with their positions in both."""

    bodies: Bodies
    midlines: np.ndarray  # (2, N, M, 2) left and right epipolar coordinates; NaN if not found
    flags: list[set[str]]

    @classmethod
    def from_view(cls, bodies: Bodies, side: int) -> Correspondences:
        midlines = np.full((2, *bodies.midlines.shape), np.nan)
        midlines[side] = bodies.midlines
        return cls(bodies, midlines, [set(names.split()) for names in bodies.flags])

    @property
    def is_matched(self) -> np.ndarray:
        return np.isfinite(self.midlines[:, :, 0, 0]).all(axis=0)

    def add_pairs(
        self,
        geometry: EpipolarGeometry,
        right: Bodies,
        motion: np.ndarray,
        images: ImagePair | None,
        refine: bool,
    ) -> None:
        """Pair the left fish with the fish of the right view.

        Args:
            geometry: The rig.
            right: In epipolar coordinates.
            motion: (N, M, 2) how `right` moves from its frame to the time of the left frame.
            images: The two views, if they can be read.
            refine: Refine the disparity on the images. Points that a person placed are kept.
        """
        moved = replace(right, midlines=right.midlines + motion)
        pairing = pair_bodies(geometry, self.bodies, moved, images, right.midlines)
        rows, right = pairing.left_rows, right[pairing.right_rows]
        midlines, motion = right.midlines, motion[pairing.right_rows]
        for array in (midlines, motion):
            array[pairing.is_reversed] = array[pairing.is_reversed, ::-1]
        if refine and images and len(rows):
            left = self.bodies[rows]
            refined, correlations = align_bodies(*images, left.midlines, midlines, left.half_widths)
            corrections = refined - midlines
            shifts = np.abs(corrections).max(axis=(1, 2)) / compute_chords(midlines)
            corrections[(correlations < _MIN_REFINED_CORRELATION) | (shifts > _MAX_REFINEMENT)] = 0
            # The images give the disparity, and the mean of both detections gives the position.
            self.midlines[0, rows] -= corrections / 2
            midlines = midlines + corrections / 2
        self.midlines[1, rows] = midlines + motion
        self.bodies.kinds[rows[right.kinds == BOX]] = BOX
        for row, names, is_ambiguous in zip(rows, right.flags, pairing.is_ambiguous, strict=True):
            self.flags[row].update(names.split())
            if is_ambiguous:
                self.flags[row].add("ambiguous_match")

    def search_unmatched(self, images: ImagePair, side: int) -> None:
        """Search the other image for each fish of the view `side` that has no partner yet."""
        rows = np.flatnonzero(~self.is_matched)
        source, target = images[side], images[1 - side]
        for row, match in zip(rows, search_bodies(source, target, self.bodies[rows]), strict=True):
            if match is None:
                continue
            self.midlines[target.side, row] = match.midline
            if match.is_ambiguous:
                self.flags[row].add("ambiguous_match")
            pixels = source.geometry.to_pixels(target.side, match.midline[None])
            if flag_cut(pixels, compute_chords(pixels), source.geometry.sizes[target.side])[0]:
                self.flags[row].add("cut")

    def measure(self, geometry: EpipolarGeometry, has_scale: bool) -> list[Row]:
        """Return the cells of each fish by column name, with `flags` as a set."""
        midlines, kinds = self.midlines, self.bodies.kinds
        key_points = midlines[:, :, [0, -1, midlines.shape[2] // 2]]  # tail, head and middle
        pixels = np.stack([geometry.to_pixels(side, key_points[side]) for side in (0, 1)])
        pixels[np.isnan(key_points)] = np.nan
        points = geometry.triangulate(*_denoise_disparities(midlines))
        ends, centers = points[:, [0, -1]], geometry.triangulate(*key_points[:, :, 2])
        has_midline, has_ends = (kinds == KEYPOINTS) | (kinds == OUTLINE), kinds != BOX
        arc_lengths = np.linalg.norm(np.diff(points, axis=1), axis=2).sum(axis=1)
        lengths = np.where(has_midline, arc_lengths, compute_chords(points))
        ranges, angles = geometry.compute_ranges_and_angles(ends)
        ranges[~has_ends] = geometry.compute_ranges_and_angles(centers[~has_ends, None][:, [0, 0]])[
            0
        ]

        reprojected = geometry.rig.project(ends.reshape(-1, 3)).reshape(2, -1, 2, 2)
        residuals = np.sqrt(((reprojected - pixels[:, :, :2]) ** 2).sum(axis=3).mean(axis=(0, 2)))
        pixel_lengths = compute_chords(pixels[:, :, :2])
        mean_lengths = pixel_lengths.mean(axis=0)
        # An epipolar error that both ends share is the calibration's, and cancels in the length.
        # The remainder is a sum of four errors, so half of it estimates the noise of one.
        tail_errors, head_errors = (key_points[0, :, :2, 1] - key_points[1, :, :2, 1]).T
        expected_noise = np.fmax(POINT_DEVIATION * mean_lengths, MIN_POINT_DEVIATION_PX)
        noise = np.fmax(expected_noise, np.abs(head_errors - tail_errors) / 2)
        deviations = noise * _compute_length_sensitivities(geometry, key_points[:, :, :2])
        for values in (lengths, deviations, angles, residuals):
            values[~has_ends] = np.nan
        flags = {
            "no_match": np.isnan(np.where(has_ends, lengths, ranges)),
            "box_only": ~has_ends,
            "large_residual": residuals
            > np.fmax(MAX_RESIDUAL * mean_lengths, MIN_RESIDUAL_LIMIT_PX),
        }
        columns = {"length_px": pixel_lengths[0], "reprojection_error_px": residuals}
        columns |= zip(PIXEL_COLUMNS, pixels.transpose(0, 2, 3, 1).reshape(12, -1), strict=True)
        if has_scale:
            metric_values = lengths, deviations, ranges, angles, *centers.T
            columns |= zip(METRIC_COLUMNS, metric_values, strict=True)
            flags["steep"] = angles > MAX_BODY_ANGLE_DEG
            flags["imprecise"] = deviations > MAX_RELATIVE_DEVIATION * lengths
        else:
            flags["no_scale"] = np.ones(len(kinds), bool)
        columns |= {
            "species": self.bodies.species,
            "score": self.bodies.scores,
            "length_kind": kinds,
        }
        cells = zip(*(values.tolist() for values in columns.values()), strict=True)
        return [
            dict(zip(columns, values, strict=True))
            | {"flags": self.flags[row].union(name for name in flags if flags[name][row])}
            for row, values in enumerate(cells)
        ]


def _denoise_disparities(midlines: np.ndarray) -> np.ndarray:
    """Keep only the tilt and the significant part of one bend in depth of (2, N, M, 2) midlines.

    Noise in the disparity is magnified in depth, where any wiggle adds to the arc length.
    """
    disparities = midlines[0, ..., 0] - midlines[1, ..., 0]
    linear = disparities[:, [0, -1]] @ np.array([1 - POSITIONS, 1 + POSITIONS]) / 2
    mode = 1 - POSITIONS**2
    bends = (disparities - linear) @ mode / (mode @ mode)
    noise = np.fmax(POINT_DEVIATION * compute_chords(midlines[0]), MIN_POINT_DEVIATION_PX)
    # The middle's disparity minus the mean of the ends' has 3 times the variance of a point.
    bends = np.sign(bends) * np.sqrt((bends**2 - 3 * noise**2).clip(0))
    corrections = (linear + bends[:, None] * mode - disparities) / 2
    return midlines + np.stack([corrections, -corrections])[..., None] * [1, 0]


def _compute_length_sensitivities(geometry: EpipolarGeometry, ends: np.ndarray) -> np.ndarray:
    """Return (N,) mm of length error per pixel of independent noise in (2, N, 2, 2) `ends`."""
    step = 0.01
    perturbations = step * np.eye(8).reshape(8, 2, 1, 2, 2)
    perturbed = compute_chords(geometry.triangulate(*(ends + perturbations).swapaxes(0, 1)))
    return np.linalg.norm(perturbed - compute_chords(geometry.triangulate(*ends)), axis=0) / step
