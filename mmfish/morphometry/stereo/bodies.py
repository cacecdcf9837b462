"""Reduces keypoints, outlines and boxes to one representation: a midline and a width."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mmfish.geometry.midline import fit_midline
from mmfish.geometry.points import compute_spans, to_xy
from mmfish.geometry.polylines import (
    compute_polygon_area,
    compute_polyline_length,
    resample_polyline,
)
from mmfish.morphometry.flags import OUTLINE_MARGIN, compute_pose_flags, flag_cut
from mmfish.morphometry.landmarks import fit_keypoint_midline
from mmfish.shape import ShapeModel
from mmfish.structures import Fish, Skeleton

POINT_COUNT = 17  # of a midline: every second point of `fit_keypoint_midline`
POSITIONS = np.linspace(-1, 1, POINT_COUNT)  # along the body, from tail to head
# Half the body's width over its length where keypoints do not give it: that of a salmon's side.
_DEFAULT_HALF_WIDTH = 0.12
_MIN_LENGTH_PX = 2.0
_MAX_AXIAL_OFFSET = 0.03  # in body lengths; chosen empirically
# Axial keypoints constrain both bending modes. The default penalty shortens rendered fish by 0.2%.
_AXIAL_RIDGE = 0.01, 0.02

# The sources of a midline. Each but BOX is also the `length_kind` of the result.
TWO_POINTS, KEYPOINTS = "head_to_tail_point", "midline_head_to_tail_point"
OUTLINE, ROTATED_BOX, BOX = "total_length", "box_length", ""


@dataclass
class Bodies:
    """N fish in one view."""

    midlines: np.ndarray  # (N, POINT_COUNT, 2) from tail to head
    half_widths: np.ndarray  # (N,) relative to the length
    kinds: np.ndarray  # (N,) str: the source of each midline
    species: np.ndarray  # (N,) str
    scores: np.ndarray  # (N,)
    flags: np.ndarray  # (N,) str: names separated by spaces

    @classmethod
    def from_fish(
        cls, fish: Fish, shape: ShapeModel | None, species: list[str], size: tuple[int, int]
    ) -> Bodies:
        """Use the keypoints of each fish, else its outline, its rotated box or its box.

        The midlines are in pixels. Ignored regions and fish without an extent are omitted.
        """
        count = len(fish)
        bodies = cls(
            np.full((count, POINT_COUNT, 2), np.nan),
            np.full(count, _DEFAULT_HALF_WIDTH),
            np.full(count, BOX, object),
            np.array(species, object)[fish.categories],
            fish.scores,
            np.full(count, "", object),
        )
        has_pose = compute_spans(fish.keypoints) > 0 if shape and count else np.zeros(count, bool)
        if shape and has_pose.any():
            posed = fish[has_pose]
            midlines = _fit_axial_midlines(shape.impute_keypoints(posed.keypoints), shape)
            bodies.midlines[has_pose] = midlines[:, ::2]
            bodies.kinds[has_pose] = get_keypoint_kind(shape)
            flags = compute_pose_flags(posed, midlines, size, shape)
            del flags["bent"]  # the length follows the midline
            bodies.flags[has_pose] = [
                " ".join(name for name in flags if flags[name][row]) for row in range(len(posed))
            ]
        for row in np.flatnonzero(~has_pose):
            midline, half_width, bodies.kinds[row] = _fit_body(fish[row])
            length = np.fmax(compute_polyline_length(midline), _MIN_LENGTH_PX)
            bodies.midlines[row], bodies.half_widths[row] = midline, half_width / length
            if flag_cut(midline[None], np.array([length]), size, OUTLINE_MARGIN)[0]:
                bodies.flags[row] = "cut"
        bodies.flags[fish.unfamiliar] += " unfamiliar"
        return bodies[(compute_chords(bodies.midlines) >= _MIN_LENGTH_PX) & ~fish.crowd]

    def __len__(self) -> int:
        return len(self.midlines)

    def __getitem__(self, rows: Any) -> Bodies:
        """Select rows by a bool mask or a list of indices."""
        return Bodies(**{name: values[rows] for name, values in vars(self).items()})


def get_keypoint_kind(shape: ShapeModel) -> str:
    return KEYPOINTS if len(shape.skeleton) > 2 else TWO_POINTS


def compute_chords(midlines: np.ndarray) -> np.ndarray:
    """Return the (...) distances between the ends of (..., M, D) midlines."""
    return np.linalg.norm(midlines[..., -1, :] - midlines[..., 0, :], axis=-1)


def _fit_axial_midlines(keypoints: np.ndarray, shape: ShapeModel) -> np.ndarray:
    """Fit midlines to the keypoints on the body's axis, if there are two between head and tail.

    Perspective shears the others, such as fin tips, differently in each view. That would read as a
    bend in depth, and lengthen the fish.
    """
    skeleton, mean = shape.skeleton, shape.mean
    offsets = ((mean - mean[skeleton.tail]) / (mean[skeleton.head] - mean[skeleton.tail])).imag
    is_axial = np.abs(offsets) < _MAX_AXIAL_OFFSET
    if skeleton.pairs and not shape.two_flanks:  # from above, every unpaired keypoint is axial
        is_axial = shape.flip_indices == np.arange(len(skeleton))
        is_axial[[skeleton.head, skeleton.tail]] = True
    indices = np.flatnonzero(is_axial).tolist()
    if len(indices) < 4:
        return fit_keypoint_midline(keypoints, shape)
    names = tuple(skeleton.names[index] for index in indices)
    head, tail = (indices.index(end or 0) for end in (skeleton.head, skeleton.tail))
    axial = Skeleton(names, head=head, tail=tail)
    straight = mean[indices].real.astype(complex)
    axial_shape = replace(shape, skeleton=axial, mean=straight, two_flanks=False)
    return fit_keypoint_midline(keypoints[:, indices], axial_shape, _AXIAL_RIDGE)


def _fit_body(fish: Fish) -> tuple[np.ndarray, float, str]:
    """Return the midline, half the width in pixels, and the kind of one fish without keypoints."""
    polygon = max(fish.outlines[0] or [], key=compute_polygon_area, default=None)
    if polygon is not None and (area := compute_polygon_area(polygon)) >= 1:
        midline = resample_polyline(fit_midline(polygon), POINT_COUNT)
        return midline, 2 * area / (np.pi * compute_polyline_length(midline)), OUTLINE  # an ellipse
    x, y, length, width, angle = fish.rotated_boxes[0]
    kind = ROTATED_BOX
    if np.isnan(length):
        corners, kind = fish.boxes[0].reshape(2, 2), BOX
        (x, y), sides = corners.mean(axis=0), corners[1] - corners[0]
        length, width, angle = sides.max(), sides.min(), 90 * sides.argmax()
    axis = length / 2 * np.exp(1j * np.radians(angle))
    return to_xy(complex(x, y) + POSITIONS * axis), width / 2, kind
