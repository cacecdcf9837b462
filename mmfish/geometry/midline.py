"""The midline of a fish outline, and which end of it is the head."""

from functools import cache

import numpy as np

from mmfish.geometry.line_fit import Extent, fit_extent, get_perpendicular
from mmfish.geometry.polylines import compute_polyline_length, resample_polyline

# All chosen empirically.
SECTION_COUNT = 40  # cross-sections along the body
END_SECTION_COUNT = 4  # excluded from the fit: they contain only a jaw or the longer tail lobe
CONTOUR_POINT_COUNT = 320
MAX_OFFSET = 0.5  # in body lengths; an edge further away is the other end of a curled fish
# The polynomial degree of each iteration, which takes its sections normal to the previous curve.
DEGREES = (2, 2, 3, 3)


def fit_midline(outline: np.ndarray) -> np.ndarray:
    """Fit (SECTION_COUNT, 2) points from the tail tip to the snout of a (P, 2) outline."""
    contour = resample_polyline(outline, CONTOUR_POINT_COUNT, closed=True)
    midline = resample_polyline(fit_extent(outline).ends, SECTION_COUNT)
    inner = slice(END_SECTION_COUNT, -END_SECTION_COUNT)
    for degree in DEGREES:
        centers, _ = compute_cross_sections(contour, midline)
        midline = _extend_to_outline(_build_smoother(degree) @ centers[inner], outline)
    return midline if _compute_contour_taper(contour, midline) >= 0 else midline[::-1]


def compute_taper(outline: np.ndarray, midline: np.ndarray) -> float:
    """Return the tail score of the midline's first end minus that of its last, in body depths."""
    return _compute_contour_taper(
        resample_polyline(outline, CONTOUR_POINT_COUNT, closed=True), midline
    )


def fit_directed_extent(outline: np.ndarray) -> Extent:
    """Fit the extent of a (P, 2) outline, with its direction from the tail to the head."""
    tail, head = fit_midline(outline)[[0, -1]]
    return fit_extent(outline).orient_towards(head - tail)


def compute_cross_sections(
    contour: np.ndarray, midline: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (M, 2) center and (M,) depth at each midline point. A tail fork counts as body."""
    tangents = np.gradient(midline, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    normals = get_perpendicular(tangents)
    closed = np.concatenate([contour[-1:], contour])
    axial = tangents @ closed.T - (tangents * midline).sum(axis=1)[:, None]
    # Each crossing is an edge of the contour, from point `edges` to the next, in section `rows`.
    rows, edges = np.divmod(np.flatnonzero(axial[:, :-1] * axial[:, 1:] <= 0), len(contour))
    vertices = edges + np.array([[0], [1]])
    start, end = ((closed[vertices] - midline[rows]) * normals[rows]).sum(axis=2)
    before, after = axial[rows, vertices]
    offsets = end + (start - end) * after / np.where(after == before, 1, after - before)
    is_near = np.abs(end) < MAX_OFFSET * compute_polyline_length(midline)
    low, high = np.full(len(midline), np.inf), np.full(len(midline), -np.inf)
    np.minimum.at(low, rows[is_near], offsets[is_near])
    np.maximum.at(high, rows[is_near], offsets[is_near])
    valid = np.flatnonzero(np.isfinite(low))
    if not len(valid):
        return midline, np.zeros(len(midline))
    low, high = (np.interp(np.arange(len(midline)), valid, side[valid]) for side in (low, high))
    return midline + normals * (low + high)[:, None] / 2, high - low


@cache
def _build_smoother(degree: int) -> np.ndarray:
    """Return the matrix that maps the inner section centers to their least-squares polynomial."""
    basis = np.vander(np.linspace(-1, 1, SECTION_COUNT - 2 * END_SECTION_COUNT), degree + 1)
    return basis @ np.linalg.pinv(basis)


def _extend_to_outline(curve: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """Extrapolate both ends of `curve` linearly, to the furthest outline point near each."""
    nearest = ((curve**2).sum(axis=1) - 2 * outline @ curve.T).argmin(axis=1)
    tips = []
    for end, neighbor, is_near in ((0, 1, nearest <= 1), (-1, -2, nearest >= len(curve) - 2)):
        outward = (curve[end] - curve[neighbor]) / np.linalg.norm(curve[end] - curve[neighbor])
        distance = ((outline[is_near] - curve[end]) @ outward).max(initial=0)
        tips.append(curve[end] + distance * outward)
    return resample_polyline(np.vstack([tips[0], curve, tips[1]]), SECTION_COUNT)


def _compute_contour_taper(contour: np.ndarray, midline: np.ndarray) -> float:
    _, depths = compute_cross_sections(contour, midline)
    return (_score_tail(depths) - _score_tail(depths[::-1])) / max(depths.max(), 1e-9)


def _score_tail(depths: np.ndarray) -> float:
    """Score the first end: high if it is slim and widens again beyond a peduncle."""
    tip = depths[: int(0.3 * SECTION_COUNT)]
    end = depths[END_SECTION_COUNT : int(0.4 * SECTION_COUNT)]
    return float((np.maximum.accumulate(tip) - tip).max() - end.mean())
