"""The exact Euclidean distance transform."""

import cv2
import numpy as np


def compute_distance_transform(mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) distance in pixels to the nearest true pixel of an (H, W) bool mask."""
    distances = cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    # OpenCV's last digit varies between calls and would break ties at random. The exact squared
    # distances are integers.
    return np.sqrt(np.rint(np.square(distances, dtype=float)))
