"""Contact between fish: from their outlines, from their midlines, or within one blob."""

from collections.abc import Sequence

import cv2
import numpy as np

from mmfish.geometry.distance_transform import compute_distance_transform
from mmfish.geometry.midline import fit_midline
from mmfish.geometry.polylines import compute_polygon_area, resample_polyline

# All chosen empirically.
CONTACT_DISTANCE = 0.2  # between the midlines of touching fish, in body lengths
RASTER_AREA = 4000  # in pixels, to which a blob is scaled for the morphology
# In units of the blob's radius, which is that of its largest inscribed circle.
OPENING_RADIUS = 0.45  # removes thin fins
CLOSING_RADIUS = 1.5
MIN_NOTCH_DEPTH = 0.4
TRUNK_RADIUS = 0.8
# The area of a second body over that of the first. A tail fin is smaller.
MIN_SECOND_BODY_RATIO, MIN_SECOND_BODY_RATIO_OF_INSTANCE = 0.25, 0.5
MAX_FIN_FRACTION = 0.35  # of the area of one fish, further than TRUNK_RADIUS from its midline


def find_touching_polygons(polygons: Sequence[np.ndarray], margins: Sequence[float]) -> np.ndarray:
    """Return (N,) true for each pair of (P, 2) polygons that overlap or are within a margin."""
    has_contact = np.zeros(len(polygons), bool)
    lows = np.array([polygon.min(axis=0) for polygon in polygons])
    highs = np.array([polygon.max(axis=0) for polygon in polygons])
    for index, (polygon, margin) in enumerate(zip(polygons, margins, strict=True)):
        is_near = ((lows <= highs[index] + margin) & (highs >= lows[index] - margin)).all(axis=1)
        for other in np.flatnonzero(is_near).tolist():
            if other != index and not has_contact[[index, other]].all():
                has_contact[[index, other]] |= _is_within_margin(polygons[other], polygon, margin)
    return has_contact


def _is_within_margin(other: np.ndarray, polygon: np.ndarray, margin: float) -> bool:
    points = resample_polyline(other, max(len(other), 64), closed=True)
    in_box = (points >= polygon.min(axis=0) - margin) & (points <= polygon.max(axis=0) + margin)
    contour = polygon.astype(np.float32)
    return any(
        cv2.pointPolygonTest(contour, point, True) >= -margin
        for point in points[in_box.all(axis=1)].tolist()
    )


def is_merged_outline(outline: np.ndarray, is_instance: bool = False) -> bool:
    """Return whether a (P, 2) outline has the shape of two fish.

    After an opening that removes thin fins, one fish is one smooth body, however it bends. Two fish
    leave two bodies, or one body with a sharp notch where they meet.

    Args:
        outline: The outline of a connected blob.
        is_instance: It was labeled as one fish. Broad spread fins also leave notches, so the notch
            then counts only if more area lies off the trunk than fins can have.
    """
    points = (outline - outline.min(axis=0)) * np.sqrt(RASTER_AREA / compute_polygon_area(outline))
    points += 1
    blob = np.zeros(points.max(axis=0).astype(int)[::-1] + 3, np.uint8)
    cv2.fillPoly(blob, [np.rint(points).astype(np.int32)], 1)
    depths = compute_distance_transform(blob == 0)
    radius = depths.max()
    opened = compute_distance_transform(depths > OPENING_RADIUS * radius) <= OPENING_RADIUS * radius
    _, labels, stats, _ = cv2.connectedComponentsWithStats(opened.astype(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    min_ratio = MIN_SECOND_BODY_RATIO_OF_INSTANCE if is_instance else MIN_SECOND_BODY_RATIO
    if np.count_nonzero(areas > min_ratio * areas.max()) > 1:
        return True
    closing_radius = CLOSING_RADIUS * radius
    body = np.pad(labels == areas.argmax() + 1, int(closing_radius) + 2)
    body_distances = compute_distance_transform(body)
    notch_depths = compute_distance_transform(body_distances > closing_radius) - closing_radius
    has_notch = bool(notch_depths[body_distances > 0].max() > MIN_NOTCH_DEPTH * radius)
    if not (has_notch and is_instance):
        return has_notch
    midline = np.rint(fit_midline(points)).astype(np.int32)
    midline_mask = cv2.polylines(np.zeros_like(blob), [midline], False, 1) > 0
    is_off_trunk = compute_distance_transform(midline_mask)[blob > 0] > TRUNK_RADIUS * radius
    return bool(is_off_trunk.mean() > MAX_FIN_FRACTION)


def compute_contact_fractions(midlines: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Compute the fraction of each fish's midline that is in contact with another fish.

    Args:
        midlines: (N, M) complex points, of the fish of one frame.
        lengths: (N,) in pixels; NaN if unknown.

    Returns:
        (N,) from 0 to 1.
    """
    centers, pair_lengths = midlines.mean(axis=1), (lengths[:, None] + lengths) / 2
    is_near = np.abs(centers[:, None] - centers) < (1 + CONTACT_DISTANCE) * pair_lengths
    np.fill_diagonal(is_near, False)
    first, second = np.nonzero(is_near)
    samples = midlines[:, ::4]
    distances = np.abs(samples[first, :, None] - samples[second, None]).min(axis=2)
    pair, sample = np.nonzero(distances < CONTACT_DISTANCE * pair_lengths[first, second, None])
    has_contact = np.zeros(samples.shape, bool)
    has_contact[first[pair], sample] = True
    return has_contact.mean(axis=1)
