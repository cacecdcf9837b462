"""Named distances between keypoints, and the midline that keypoints imply."""

from pathlib import Path

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.points import to_complex, to_xy
from mmfish.io.named_columns import Table, normalize_name
from mmfish.shape import ShapeModel
from mmfish.structures import Skeleton

Distances = dict[str, list[int]]  # name to a path of keypoint indices
OUTLINE_LENGTH_KIND, KEYPOINT_LENGTH_KIND = "total_length", "head_to_tail_point"
RESERVED_NAMES = ("length", "width", "area", "midline", "head_x", "head_y", "tail_x", "tail_y")
MIDLINE_POINT_COUNT = 33  # points of a midline
_POSITIONS = np.linspace(0, 1, MIDLINE_POINT_COUNT)
# Ridge penalty of the two bending modes, which keeps a midline straight where no keypoint
# constrains it. Chosen empirically.
RIDGE = 0.02, 0.05


def read_distances(path: Path, skeleton: Skeleton) -> Distances:
    """Read a table with the columns `name`, `from`, `to` and optionally `via1`, `via2`..."""
    table = Table(path, ["from"])
    point_columns = ["from", *(name for name in table.header if name.startswith("via")), "to"]
    columns = [
        table.get_cells(table.require_column([name], name)) for name in ("name", *point_columns)
    ]
    distances: Distances = {}
    for label, *cells in zip(*columns, strict=True):
        name = normalize_name(label)
        if not name or name in RESERVED_NAMES or name in distances:
            raise MmfishError(
                f"{path}: the name {label!r} is empty, reserved or repeated. Use one such as "
                "fork_length."
            )
        if not (cells[0] and cells[-1]):
            raise MmfishError(f"{path}: {label!r} needs a point in both `from` and `to`.")
        try:
            distances[name] = [skeleton.get_index(point) for point in cells if point]
        except MmfishError as error:
            raise MmfishError(f"{path}, {label!r}: {error}") from error
    return distances


def fit_keypoint_midline(
    keypoints: np.ndarray, shape: ShapeModel, ridge: tuple[float, float] = RIDGE
) -> np.ndarray:
    """Fit a cubic midline to the lateral offsets of keypoints from the mean shape.

    Args:
        keypoints: (..., K, 2), with no missing points.
        shape: Their shape model.
        ridge: The penalties of the C-shaped and the S-shaped mode.

    Returns:
        (..., STATIONS, 2) points from the tail keypoint to the head keypoint.
    """
    tail, head = shape.skeleton.tail, shape.skeleton.head
    instances = keypoints.reshape(-1, *keypoints.shape[-2:])
    points, means = to_complex(instances), shape.reflections
    straight = (means - means[:, tail, None]) / (means[:, head, None] - means[:, tail, None])
    if shape.two_flanks:
        straight = straight[shape.linear_fitter(points).mirrored.astype(int)]
    chords = points[:, head, None] - points[:, tail, None]
    normalized = (points - points[:, tail, None]) / np.where(chords == 0, 1, chords)
    modes = _evaluate_bending_modes(normalized.real)
    gram = modes.swapaxes(1, 2) @ modes + np.diag(ridge) ** 2
    weights = np.linalg.solve(gram, modes.swapaxes(1, 2) @ (normalized - straight).imag[..., None])
    curves = _POSITIONS + 1j * (weights[..., 0] @ _MIDLINE_MODES.T)
    midlines = to_xy(points[:, tail, None] + chords * curves)
    return midlines.reshape(*keypoints.shape[:-2], MIDLINE_POINT_COUNT, 2)


def _evaluate_bending_modes(positions: np.ndarray) -> np.ndarray:
    """Return (..., 2): a C-shaped and an S-shaped polynomial that are zero at 0 and 1."""
    quadratic = positions * (1 - positions)
    return np.stack([quadratic, quadratic * (2 * positions - 1)], axis=-1)


_MIDLINE_MODES = _evaluate_bending_modes(_POSITIONS)
