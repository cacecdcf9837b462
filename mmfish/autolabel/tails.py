"""Extends the opaque body of a fish along a tail that is too faint for a threshold on pixels.

Paths from each end of the body are scored by how much more they differ from the background than
both their sides do. The sum along a path reveals a tail near the noise level, and a shadow beside
the fish has no part in it. The constants in this module were chosen empirically.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from operator import attrgetter
from typing import NamedTuple

import cv2
import numpy as np

from mmfish.autolabel.blobs import Blob, dilate_mask, find_blobs
from mmfish.geometry.points import to_complex, to_xy
from mmfish.geometry.sampling import sample_image

# These lengths are fractions of the opaque body's length.
_MIN_TAIL_LENGTH, _MAX_TAIL_LENGTH = 0.06, 0.9
_NARROW_OFFSET, _WIDE_OFFSET = 0.05, 0.1  # from a path to its sides
_SHADOW_DISTANCE = 0.25  # nearer to the body, a wide ridge may be its shadow
_MIN_OFFSET_PIXELS = 2.5
_MIN_RIDGE_FRACTION = 0.15  # of the difference on the path; a shadow is flatter
# Within the length of the clip's median tail, the threshold is the larger of these fractions of the
# noise floor and of that tail's contrast.
_EXPECTED_TAIL_FACTOR, _EXPECTED_TAIL_CONTRAST = 0.6, 0.25
# Beyond it, the threshold is a fraction of the body's contrast, within multiples of the floor.
_UNEXPECTED_TAIL_CONTRAST, _UNEXPECTED_TAIL_FACTORS = 0.08, (1, 3)
_MIN_POLARITY = 0.8  # of the median tail, from which the opposite polarity is no evidence
_OUTLINE_LEVEL = 0.6  # of the difference on the path: the edge of the tail

_NOISE_MARGIN = 16  # pixels around a fish: the side of a macroblock
_NOISE_BLOB_COUNT = 8
_LOCAL_NOISE_WEIGHT = 3.5  # from the fine detail of noise to all of it

_TURNS = np.radians([-40, -20, 0, 20, 40])  # at the start of each of a path's 4 segments
_SAMPLE_COUNT = 32  # on a path
_STEP = _MAX_TAIL_LENGTH / _SAMPLE_COUNT
# The paths form a tree of segments. These are the turns that lead to each, in breadth-first order.
_SEGMENTS = [turns for depth in range(4) for turns in product(_TURNS, repeat=depth + 1)]
_PARENTS = np.arange(len(_SEGMENTS)) // len(_TURNS) - 1  # -1 for a segment that starts a path
# The (segments, samples) complex unit tangents, for a body that points toward +x.
_TANGENTS = np.exp(1j * np.array([[sum(turns)] * (_SAMPLE_COUNT // 4) for turns in _SEGMENTS]))
# Luma and chroma, so that the noise of compressed color has little weight.
_RGB_TO_YCRCB = np.array([[0.299, 0.587, 0.114], [0.5, -0.419, -0.081], [-0.169, -0.331, 0.5]])


def _accumulate_along_paths(values: np.ndarray) -> np.ndarray:
    """Return the cumulative sums of (segments, samples) `values` from the start of each path."""
    sums = values.cumsum(axis=1)
    totals, ancestors = np.append(sums[:, -1], 0), _PARENTS
    while ancestors[-1] >= 0:
        sums += totals[ancestors, None]
        ancestors = np.where(ancestors >= 0, _PARENTS[ancestors], -1)
    return sums


_POSITIONS = _STEP * _accumulate_along_paths(_TANGENTS)


class TailStats(NamedTuple):
    length: float = 0  # as a fraction of the opaque body's length
    contrast: float = 0  # gray levels by which it differs more from the background than its sides
    polarity: float = 0  # the mean sign of its luma difference: -1 if all of it is darker


class _Tail(NamedTuple):
    score: float  # the length for which the evidence is positive, less that for which it is not
    stats: TailStats
    points: np.ndarray  # (M,) complex, starting inside the body


class _BodyEnd:
    """The paths from one end of a body. Each array has the shape (segments, samples).

    Args:
        difference: (H, W) from the background.
        body: (H, W) boolean, with the blur around it.
        obstacles: (H, W) boolean, where a path must stop outside `body`.
        points: (N,) the complex coordinates of the body's pixels.
        tip: The end point.
    """

    def __init__(
        self,
        difference: np.ndarray,
        body: np.ndarray,
        obstacles: np.ndarray,
        points: np.ndarray,
        tip: complex,
    ) -> None:
        distances = np.abs(points - tip)
        length = distances.max()
        self.start = points[distances <= 0.14 * length].mean()
        heading = np.exp(1j * np.angle(self.start - points[distances <= 0.4 * length].mean()))
        tangents = (heading * _TANGENTS).astype(np.complex64)
        self.paths = (self.start + length * heading * _POSITIONS).astype(np.complex64)
        self.levels = sample_image(difference, self.paths)

        def compute_ridge(offset: float) -> np.ndarray:
            normals = np.complex64(1j * max(offset * length, _MIN_OFFSET_PIXELS)) * tangents
            sides = (sample_image(difference, self.paths + side) for side in (normals, -normals))
            return self.levels - np.maximum(*sides)

        self.narrow_ridge = compute_ridge(_NARROW_OFFSET)
        self.ridge = np.maximum(self.narrow_ridge, compute_ridge(_WIDE_OFFSET))
        self.is_near = np.abs(self.paths - np.complex64(tip)) <= _SHADOW_DISTANCE * length
        self.is_inside, self.is_blocked = (
            sample_image(mask.view(np.uint8), self.paths, cv2.INTER_NEAREST) > 0
            for mask in (body, obstacles)
        )
        x, y = self.paths.real, self.paths.imag
        self.is_blocked |= (x < 0) | (y < 0) | (x > body.shape[1]) | (y > len(body))
        self.lengths = _STEP * _accumulate_along_paths(~self.is_inside)

    def find_tail(self, noise_floor: float, threshold: float, expected: TailStats) -> _Tail:
        """Return the best start of a path. `threshold` applies beyond the `expected` length."""
        is_expected = self.lengths <= expected.length
        ridge = np.where(self.is_near & ~is_expected, self.narrow_ridge, self.ridge)
        lowered = max(
            _EXPECTED_TAIL_FACTOR * noise_floor, _EXPECTED_TAIL_CONTRAST * expected.contrast
        )
        thresholds = np.where(is_expected, lowered, threshold)
        votes = (ridge / np.maximum(thresholds, _MIN_RIDGE_FRACTION * self.levels) - 1).clip(-1, 1)
        # A tail may cross the body's shadow without standing out from it.
        votes[(self.is_near | is_expected) & (self.levels > noise_floor) & (votes < 0)] = 0
        votes[self.is_blocked] = -_SAMPLE_COUNT
        votes[self.is_inside] = 0
        scores = _STEP * _accumulate_along_paths(votes)
        best = row, last = np.unravel_index(scores.argmax(), scores.shape)
        if scores[best] < _MIN_TAIL_LENGTH:
            return _Tail(0, TailStats(), np.empty(0))
        rows = [row]
        while _PARENTS[rows[0]] >= 0:
            rows.insert(0, _PARENTS[rows[0]])
        count = (len(rows) - 1) * scores.shape[1] + last + 1
        path, ridge, is_inside = (
            values[rows].ravel()[:count] for values in (self.paths, ridge, self.is_inside)
        )
        points, contrast = np.append(self.start, path), np.median(ridge[~is_inside])
        return _Tail(scores[best], TailStats(float(self.lengths[best]), contrast), points)


class TailTracer:
    """Traces the tails in one (H, W, 3) `image`. A tail cannot enter any of `obstacles`."""

    def __init__(self, image: np.ndarray, background: np.ndarray, obstacles: Sequence[Blob]):
        self._image, self._background = image, background
        rows = np.arange(len(image)) // 8 % 8 == 0  # every 8th band of 8 rows
        noise = np.median(
            _compute_norm(_compute_smooth_change(image[rows], background[rows]))[:, ::4]
        )
        self._obstacles = np.zeros(image.shape[:2], bool)
        self._extended_blobs = np.zeros_like(self._obstacles)
        for blob in obstacles:
            self._obstacles[blob.window] |= blob.mask
        # A video codec copies a still background exactly, and leaves its noise around the fish.
        local_noises = list(map(self._measure_noise_near, obstacles[:_NOISE_BLOB_COUNT]))
        local_noise = _LOCAL_NOISE_WEIGHT * np.median(local_noises or [0])
        self._noise_floor = 0.3 + 2.2 * float(noise)
        self._local_noise_floor = 0.3 + 2.2 * float(max(noise, local_noise))

    def _measure_noise_near(self, blob: Blob) -> float:
        """Return the median fine detail of the difference around `blob`, outside all fish."""
        margin = _NOISE_MARGIN
        window = tuple(slice(max(s.start - margin, 0), s.stop + margin) for s in blob.window)
        changes = _compute_smooth_change(self._image[window], self._background[window])
        detail = changes - cv2.GaussianBlur(changes, (7, 7), 1.5)  # a shadow has none
        differences = _compute_norm(detail)[~dilate_mask(self._obstacles[window], 5)]
        return float(np.median(differences)) if len(differences) else 0.0

    def is_part_of_tail(self, blob: Blob) -> bool:
        """Return whether `extend_body` has added some of `blob` to another."""
        return bool(blob.select_pixels(self._extended_blobs).any())

    def measure_tail(self, body: Blob) -> TailStats:
        """Measure the clearer faint end of `body`, with no expectation."""
        whole, _, ends = self._prepare_search(body, 0)
        floor = self._noise_floor
        tail = max(
            (end.find_tail(floor, floor, TailStats()) for end in ends), key=attrgetter("score")
        )
        if not tail.score:
            return tail.stats
        changes = _compute_smooth_change(self._image[whole.window], self._background[whole.window])
        signs = np.sign(sample_image(changes, tail.points[None])[..., 0])
        return tail.stats._replace(polarity=signs[0, len(tail.points) // 2 :].mean())

    def extend_body(self, body: Blob, expected: TailStats) -> Blob:
        """Add the faint end to `body`. One like `expected` needs less evidence."""
        whole, difference, ends = self._prepare_search(body, expected.polarity)
        floor, contrast = self._local_noise_floor, np.quantile(difference[whole.mask], 0.9)
        threshold = floor * np.clip(
            _UNEXPECTED_TAIL_CONTRAST * contrast / floor, *_UNEXPECTED_TAIL_FACTORS
        )
        # Real tails differ from the background in one direction, and a codec's noise in both.
        if abs(expected.polarity) > _MIN_POLARITY:
            floor = self._noise_floor
        else:
            expected = TailStats()
        tails = (end.find_tail(floor, threshold, expected) for end in ends)
        tail = max(tails, key=attrgetter("score"))
        if not tail.score:
            return body
        mask = _outline_tail(difference, tail.points, body.radius, floor)
        whole.mask |= mask & ~self._obstacles[whole.window]
        part = max(find_blobs(whole.mask, 1), key=lambda blob: blob.area)
        (left, top), (height, width) = whole.origin + part.origin, part.mask.shape
        window = np.s_[top : top + height, left : left + width]
        self._obstacles[window] |= part.mask
        self._extended_blobs[window] |= part.mask
        return Blob(window, part.mask)

    def _prepare_search(
        self, body: Blob, polarity: float
    ) -> tuple[Blob, np.ndarray, list[_BodyEnd]]:
        """Return `body` in a window that holds all paths, the difference there, and both ends."""
        margin = int(np.hypot(*body.mask.shape))
        rows, columns = (slice(max(s.start - margin, 0), s.stop + margin) for s in body.window)
        window = rows, columns
        changes = _compute_smooth_change(self._image[window], self._background[window])
        if abs(polarity) > _MIN_POLARITY:  # such as the trace of a slow fish in the background
            changes[changes[..., 0] * polarity < 0, 0] = 0
        difference = _compute_norm(changes)
        xy = np.argwhere(body.mask)[:, ::-1] + body.origin - (columns.start, rows.start)
        mask, points = np.zeros(difference.shape, bool), to_complex(xy)
        mask[xy[:, 1], xy[:, 0]] = True
        first_tip = points[np.abs(points - points.mean()).argmax()]
        tips = first_tip, points[np.abs(points - first_tip).argmax()]
        obstacles = self._obstacles[window]
        blurred_body = dilate_mask(mask, 2)
        ends = [_BodyEnd(difference, blurred_body, obstacles, points, tip) for tip in tips]
        return Blob(window, mask), difference, ends


def _outline_tail(
    difference: np.ndarray, points: np.ndarray, body_radius: float, noise_floor: float
) -> np.ndarray:
    """Return the (H, W) mask of the tail along (M,) complex `points`. It has no gap."""
    line = to_xy(points).round().astype(np.int32)
    band, mask = np.zeros((2, *difference.shape), np.uint8)
    ys, xs = np.nonzero(cv2.polylines(band, [line], False, 1, round(1.6 * body_radius) + 1))
    nearest = np.abs((xs + 1j * ys)[:, None] - points).argmin(axis=1)
    levels = _OUTLINE_LEVEL * sample_image(difference, points[None])[0, nearest]
    mask[ys, xs] = (difference[ys, xs] > levels.clip(noise_floor)) & (nearest < len(points) - 1)
    return cv2.polylines(mask, [line], False, 1, 2).view(bool)


def _compute_smooth_change(image: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Return the (H, W, 3) signed difference in luma and chroma, with its noise smoothed."""
    signed = cv2.GaussianBlur(cv2.subtract(image, background, dtype=cv2.CV_32F), (7, 7), 1)
    return cv2.transform(signed, _RGB_TO_YCRCB)


def _compute_norm(changes: np.ndarray) -> np.ndarray:
    return np.sqrt(cv2.transform(changes**2, np.ones((1, 3))))
