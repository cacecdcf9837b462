"""Fits the intrinsics of a camera and the relative pose of a pair, and rejects outlier views."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import cv2
import numpy as np

from mmfish.errors import MmfishError
from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.camera import HALF_PIXEL, Camera
from mmfish.morphometry.marker import MIN_CORNERS, Correspondences

logger = logging.getLogger(__name__)

MIN_VIEWS = 3  # the fewest views of a plane that determine all intrinsics
# A view is an outlier if its error exceeds both of these. Chosen empirically.
_OUTLIER_RATIO, _MIN_OUTLIER_ERROR_PX = 3.0, 0.5  # the ratio is to the median view
_MIN_POSE_OUTLIER = 0.1  # about 4 degrees: the second limit for the relative pose of a pair
_MIN_TILT_RANGE_DEG = 10.0  # parallel boards do not determine the focal length; chosen empirically
_FISHEYE_FOCAL_GUESSES = (0.3, 0.45, 0.7)  # of the longer image side: about 190 to 80 degrees
_COVERAGE_GRID = 200  # cells along each image side

Fitted = TypeVar("Fitted")
PairedView = tuple[np.ndarray, np.ndarray, np.ndarray]  # (N, 2) left px, right px and board mm


def fit_camera(
    views: Sequence[Correspondences], size: tuple[int, int], is_fisheye: bool = False
) -> tuple[Camera, dict[int, float]]:
    """Fit intrinsics to views of a board in images of `size`.

    Returns:
        The camera, and the RMS reprojection error in pixels of each accepted view, by index.
    """

    def fit_views(indices: list[int]) -> tuple[Camera, np.ndarray]:
        selected = [views[index] for index in indices]
        camera = (_fit_fisheye if is_fisheye else _fit_pinhole)(selected, size)
        return camera, np.array([_fit_pose(camera, *view)[1] for view in selected])

    camera, errors = _fit_without_outliers(fit_views, list(range(len(views))))
    normals = np.array([_fit_pose(camera, *views[index])[0][:3, 2] for index in errors])
    if np.abs(normals @ normals.T).min() > np.cos(np.radians(_MIN_TILT_RANGE_DEG)):
        logger.warning(
            "The board has the same tilt in all views, so the focal length is unreliable. "
            "Tilt it by 20 to 45 degrees in several directions."
        )
    return camera, errors


def fit_rig(
    left: Camera,
    right: Camera,
    pairs: Sequence[PairedView],
    symmetries: Sequence[np.ndarray | slice] = (slice(None),),
) -> tuple[StereoRig, dict[int, float]]:
    """Fit the pose of `right` relative to `left`.

    Args:
        left: The fitted left camera.
        right: The fitted right camera.
        pairs: Simultaneous views of the board.
        symmetries: The orders in which the corners of a right view may have been detected.

    Returns:
        The rig, and the RMS reprojection error in pixels of each accepted pair, by index.
    """
    consistent = _find_consistent_pairs(left, right, pairs, symmetries)
    if len(consistent) < MIN_VIEWS:
        raise MmfishError(f"Fewer than {MIN_VIEWS} pairs show the board at the same moment.")
    pinholes = left.matrix, np.zeros(5), right.matrix, np.zeros(5)

    def fit_pairs(indices: list[int]) -> tuple[StereoRig, np.ndarray]:
        # Undistorted points make this the same problem for both lens models.
        left_pixels, right_pixels, planes = zip(
            *(consistent[index] for index in indices), strict=True
        )
        fitted = cv2.stereoCalibrateExtended(
            [_to_object_points(plane) for plane in planes],
            [_to_image_points(left.undistort(pixels)) for pixels in left_pixels],
            [_to_image_points(right.undistort(pixels)) for pixels in right_pixels],
            *(*pinholes, left.size, np.eye(3), np.zeros((3, 1))),
            flags=cv2.CALIB_FIX_INTRINSIC,
        )
        rig, errors = StereoRig(left, right, fitted[5], fitted[6].ravel()), []
        for index, rotation, translation in zip(indices, *fitted[9:11], strict=True):
            points = _transform_plane(consistent[index][2], _build_pose(rotation, translation))
            errors.append(_compute_rms(rig.project(points) - consistent[index][:2]))
        return rig, np.array(errors)

    return _fit_without_outliers(fit_pairs, list(consistent))


def intersect_views(left: Correspondences, right: Correspondences) -> PairedView | None:
    """Return the corners that both views show; None if they are too few or collinear."""
    left_rows, right_rows = np.nonzero((left[1][:, None] == right[1]).all(axis=2))
    plane = left[1][left_rows]
    if len(plane) < MIN_CORNERS or np.linalg.matrix_rank(plane - plane[0], tol=1e-3) < 2:
        return None
    return left[0][left_rows], right[0][right_rows], plane


def compute_coverage(views: Sequence[Correspondences], size: tuple[int, int]) -> float:
    """Return the fraction of the image that the board covered in any view."""
    mask = np.zeros((_COVERAGE_GRID, _COVERAGE_GRID), np.uint8)
    for pixels, _ in views:
        hull = cv2.convexHull((pixels / size * _COVERAGE_GRID).astype(np.int32))
        cv2.fillConvexPoly(mask, hull, (1,))
    return float(mask.mean())


def _fit_without_outliers(
    fit: Callable[[list[int]], tuple[Fitted, np.ndarray]], indices: list[int]
) -> tuple[Fitted, dict[int, float]]:
    """Refit without the worst view, until none is an outlier or half of the views remain."""
    view_count = len(indices)
    while True:
        try:
            fitted, errors = fit(indices)
        except cv2.error as error:
            raise MmfishError(
                "The calibration did not converge. Show the board at more tilts and positions."
            ) from error
        limit = max(_OUTLIER_RATIO * float(np.median(errors)), _MIN_OUTLIER_ERROR_PX)
        if errors.max() <= limit or len(indices) <= max(MIN_VIEWS, view_count / 2):
            return fitted, dict(zip(indices, errors.tolist(), strict=True))
        del indices[errors.argmax()]


def _fit_pinhole(views: Sequence[Correspondences], size: tuple[int, int]) -> Camera:
    image_points = [_to_image_points(pixels) for pixels, _ in views]
    object_points = [_to_object_points(plane) for _, plane in views]
    # A third radial term diverges outside the region that the board covered.
    _, matrix, distortion, _, _ = cv2.calibrateCamera(
        object_points, image_points, size, None, None, flags=cv2.CALIB_FIX_K3
    )
    return Camera(matrix, distortion.ravel(), size)


def _fit_fisheye(views: Sequence[Correspondences], size: tuple[int, int]) -> Camera:
    """OpenCV's fisheye fit converges only near the solution, so try several focal lengths."""
    image_points = [_to_image_points(pixels)[None].astype(float) for pixels, _ in views]
    object_points = [_to_object_points(plane)[None].astype(float) for _, plane in views]
    flags = cv2.fisheye.CALIB_USE_INTRINSIC_GUESS | cv2.fisheye.CALIB_RECOMPUTE_EXTRINSIC
    flags |= cv2.fisheye.CALIB_FIX_SKEW | cv2.fisheye.CALIB_FIX_K3 | cv2.fisheye.CALIB_FIX_K4
    fits = []
    for fraction in _FISHEYE_FOCAL_GUESSES:
        guess = np.diag([fraction * max(size), fraction * max(size), 1])
        guess[:2, 2] = np.divide(size, 2)
        with suppress(cv2.error):
            error, matrix, distortion, _, _ = cv2.fisheye.calibrate(
                object_points, image_points, size, guess, np.zeros((4, 1)), flags=flags
            )
            if np.isfinite(error):
                fits.append((error, Camera(matrix, distortion.ravel(), size, is_fisheye=True)))
    if not fits:
        raise cv2.error("no initial focal length converged")
    return min(fits, key=lambda fit: fit[0])[1]


def _find_consistent_pairs(
    left: Camera,
    right: Camera,
    pairs: Sequence[PairedView],
    symmetries: Sequence[np.ndarray | slice],
) -> dict[int, PairedView]:
    """Find the relative pose that most pairs agree with, which least squares cannot do.

    Returns:
        Those pairs by index, with the right view's corners in the order of the left view's.
    """
    left_poses = np.array([_fit_pose(left, pixels, plane)[0] for pixels, _, plane in pairs])
    right_poses = np.array(
        [[_fit_pose(right, pair[1][order], pair[2])[0] for order in symmetries] for pair in pairs]
    )
    candidates = (right_poses @ np.linalg.inv(left_poses)[:, None]).reshape(-1, 1, 1, 4, 4)
    differences = candidates @ left_poses[:, None] - right_poses
    differences[..., 3] /= np.linalg.norm(right_poses[..., 3], axis=-1, keepdims=True)  # radians
    distances = np.linalg.norm(differences, axis=(3, 4))  # by candidate, pair and symmetry
    distances = distances[np.median(distances.min(axis=2), axis=1).argmin()]
    limit = max(_OUTLIER_RATIO * np.sort(distances.min(axis=1))[len(pairs) // 2], _MIN_POSE_OUTLIER)
    return {
        index: (pair[0], pair[1][symmetries[own.argmin()]], pair[2])
        for index, (pair, own) in enumerate(zip(pairs, distances, strict=True))
        if own.min() <= limit
    }


def _fit_pose(camera: Camera, pixels: np.ndarray, plane: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the (4, 4) pose of the board, and its RMS reprojection error in pixels."""
    rays = np.ascontiguousarray(camera.unproject(pixels)[:, :2])
    pose = _build_pose(*cv2.solvePnP(_to_object_points(plane), rays, np.eye(3), None)[1:])
    return pose, _compute_rms(camera.project(_transform_plane(plane, pose)) - pixels)


def _build_pose(rotation_vector: np.ndarray, translation: np.ndarray) -> np.ndarray:
    pose = np.column_stack([cv2.Rodrigues(rotation_vector)[0], translation.ravel()])
    return np.vstack([pose, [0, 0, 0, 1]])


def _transform_plane(plane: np.ndarray, pose: np.ndarray) -> np.ndarray:
    return plane @ pose[:3, :2].T + pose[:3, 3]


def _compute_rms(residuals: np.ndarray) -> float:
    return float(np.sqrt((residuals**2).sum(axis=-1).mean()))


def _to_image_points(pixels: np.ndarray) -> np.ndarray:
    return (pixels - HALF_PIXEL).astype(np.float32)


def _to_object_points(plane: np.ndarray) -> np.ndarray:
    return np.pad(plane, ((0, 0), (0, 1))).astype(np.float32)
