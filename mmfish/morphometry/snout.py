"""Detects a snout that is hidden or turned toward the camera, from the position of the eye."""

import cv2
import numpy as np

from mmfish.geometry.midline import fit_midline
from mmfish.geometry.outlines import fill_outline

# Sizes are in body lengths. The values were chosen empirically, on side views of salmon fry.
_HEAD_LENGTH = 0.16
_PUPIL_RADII = 0.008, 0.011, 0.015, 0.02
_IRIS_RADIUS = 1.7  # in pupil radii
_IRIS_SAMPLE_COUNT = 12
_MIN_PUPIL_CONTRAST = 0.25  # log ratio of the darkest part of the iris to the pupil
_DARK_LEVEL = 20  # is added to the gray levels, so that noise in the shadows has no contrast
# An eye is too far forward if its distance from the tip is below both of these fractions: of the
# length, which a deep head passes, and of the head's depth at the eye, which an eel passes.
_MIN_SNOUT_LENGTH, _MIN_SNOUT_TO_DEPTH = 0.05, 0.45


def is_snout_hidden(pixels: np.ndarray, outline: np.ndarray) -> bool:
    """Return whether a (P, 2) outline ends right at the eye. False if no eye is found.

    Args:
        pixels: An (H, W, 3) image in which the fish points right.
        outline: In those pixels.
    """
    mask = fill_outline([outline], *pixels.shape[1::-1])
    tip, length = outline[:, 0].max(), np.ptp(outline[:, 0])
    is_head = mask & (np.arange(mask.shape[1]) > tip - _HEAD_LENGTH * length)
    if (eye := _find_pupil(pixels, is_head, length)) is None:
        return False
    limit = min(_MIN_SNOUT_LENGTH * length, _MIN_SNOUT_TO_DEPTH * mask[:, eye[0]].sum())
    neck, snout = fit_midline(outline)[[-2, -1]]
    forward = (snout - neck) / np.linalg.norm(snout - neck)  # the head of a bent fish is not level
    return bool((snout - eye) @ forward < limit)


def _find_pupil(pixels: np.ndarray, is_head: np.ndarray, length: float) -> tuple[int, int] | None:
    """Return the x and y of the spot that is darkest relative to every side of a ring around it."""
    gray = np.log(pixels.mean(axis=2, dtype=np.float32) + _DARK_LEVEL)
    margins = cv2.distanceTransform(is_head.astype(np.uint8), cv2.DIST_L2, 3)
    angles = np.linspace(0, 2 * np.pi, _IRIS_SAMPLE_COUNT, endpoint=False)
    best_contrast, best = _MIN_PUPIL_CONTRAST, None
    for radius in np.multiply(_PUPIL_RADII, length):
        smooth = cv2.GaussianBlur(gray, (0, 0), radius / 2)
        rows, columns = np.nonzero(margins > radius)
        dy, dx = np.rint(_IRIS_RADIUS * radius * np.array([np.sin(angles), np.cos(angles)]))
        ring = rows[:, None] + dy.astype(int), columns[:, None] + dx.astype(int)
        irises = smooth.ravel()[np.ravel_multi_index(ring, smooth.shape, "clip")]
        contrasts = irises.min(axis=1) - smooth[rows, columns]
        if contrasts.max(initial=0) > best_contrast:
            index = contrasts.argmax()
            best_contrast, best = contrasts[index], (int(columns[index]), int(rows[index]))
    return best
