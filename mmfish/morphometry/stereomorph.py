"""Converts StereoMorph's calibration text to two cameras of OpenCV's model."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from mmfish.morphometry.camera import HALF_PIXEL, Camera

_GRID_POINT_COUNT = 16  # along each image side, at which the two lens models are compared
_MAX_EVALUATION_COUNT = 60  # bounds the time of that fit
_MAX_LENS_ERROR_PX = 1.0  # of the conversion; the precision of a click


def parse_stereomorph(text: str) -> tuple[list[Camera], np.ndarray, str | None]:
    """Decompose the 11 direct linear transformation (DLT) coefficients of each of two views.

    Returns:
        The cameras, the (4, 4) transform from the left to the right one, and its length unit.
    """
    from scipy.linalg import rq

    coefficients, sizes, lenses = (
        _parse_matrix(text, name) for name in ("cal.coeff", "img.size", "undistort.params")
    )
    if coefficients.shape != (11, 2):
        raise ValueError(f"cal.coeff must be 11 coefficients of 2 views, not {coefficients.shape}")
    if lenses.size and (lenses.shape != (2, 7) or sizes.shape != (2, 2)):
        raise ValueError("undistort.params must be 7 values of 2 views, and needs img.size")
    cameras, poses = [], []
    for index, column in enumerate(coefficients.T):
        # The origin lies on the board, in front of both cameras, which fixes the matrix's sign.
        projection = np.append(column, 1).reshape(3, 4)
        matrix = rq(projection[:, :3])[0]
        matrix = matrix * np.sign(matrix.diagonal())
        poses.append(np.vstack([np.linalg.solve(matrix, projection), [0, 0, 0, 1]]))
        matrix /= matrix[2, 2]
        matrix[:2, 2] -= HALF_PIXEL  # DLT coefficients apply to the coordinates as they are clicked
        size = tuple(sizes[index].astype(int).tolist()) if sizes.shape == (2, 2) else None
        camera = Camera(matrix, np.zeros(5), size)
        if lenses.size and lenses[index, 2:].any():
            camera = _convert_lens(camera, sizes[index], lenses[index])
        cameras.append(camera)
    unit = _find_element(text, "sq.size")[1].lstrip("0123456789. ")
    return cameras, poses[1] @ np.linalg.inv(poses[0]), unit or None


def _find_element(text: str, name: str) -> tuple[str, str]:
    """Return the attributes and the content of an element; empty if it is missing."""
    match = re.search(rf"<{name}\s([^>]*)>([^<]*)</{name}>", text)
    return (match[1], match[2].strip()) if match else ("", "")


def _parse_matrix(text: str, name: str) -> np.ndarray:
    attributes, content = _find_element(text, name)
    lines = content.splitlines()[int("colnames=TRUE" in attributes) :]
    start = int("rownames=TRUE" in attributes)
    rows = [line.strip().split("\t")[start:] for line in lines if line.strip()]
    return np.array([[cell.replace("NA", "0") for cell in row] for row in rows], float)


def _convert_lens(pinhole: Camera, size: np.ndarray, lens: np.ndarray) -> Camera:
    """Fit OpenCV's lens model to StereoMorph's, whose center is not the principal point.

    Args:
        pinhole: The camera of the undistorted points.
        size: The image width and height.
        lens: cx, cy, k1, k2, k3, p1 and p2. The radial terms map distorted to undistorted points,
            with the radius relative to that of the bottom right corner.
    """
    from scipy.optimize import least_squares

    if lens[5:].any():
        raise ValueError("undistort.params has tangential terms, which are not supported")
    axes = (np.linspace(0, side, _GRID_POINT_COUNT) for side in size)
    pixels, center = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2), lens[:2]
    squared_radii = ((pixels - center) ** 2).sum(axis=1) / ((size - center) ** 2).sum()
    factors = np.polynomial.polynomial.polyval(squared_radii, [1, *lens[2:5]])
    rays = pinhole.unproject(center + factors[:, None] * (pixels - center))

    def build_camera(values: np.ndarray) -> Camera:
        matrix = pinhole.matrix.copy()
        matrix[[0, 0, 0, 1, 1], [0, 1, 2, 1, 2]] += values[:5] * matrix[0, 0]
        return replace(pinhole, matrix=matrix, distortion=values[5:])

    fit = least_squares(
        lambda values: (build_camera(values).project(rays) - pixels).ravel(),
        np.zeros(5 + 14),
        max_nfev=_MAX_EVALUATION_COUNT,
    )
    camera = build_camera(fit.x)
    inverted = camera.project(camera.unproject(pixels)) - pixels
    if not (error := np.abs([fit.fun, inverted.ravel()]).max()) <= _MAX_LENS_ERROR_PX:
        raise ValueError(
            f"OpenCV's lens model differs from its undistort.params by {error:.1f} pixels. Run "
            "`mmfish calibrate` on the same checkerboard videos"
        )
    return camera
