"""The geometry of a straight fish, in side view and top view.

A body point is the complex number u + iv, in fork lengths. u runs from the snout (0) to the fork
of the tail (1). v is ventral in side view, and towards the fish's left in top view. The
coordinates were chosen empirically.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from mmfish.structures import Skeleton

View = Literal["side", "top"]


@dataclass(frozen=True, eq=False)
class Fin:
    edge: np.ndarray  # complex free edge, from the anterior end of the base to the posterior end
    root: complex  # the point at which the fin rays converge


@dataclass(frozen=True, eq=False)
class Anatomy:
    upper: np.ndarray  # complex body edges without fins, from the snout to the tail fin
    lower: np.ndarray
    upper_fins: tuple[Fin, ...]
    lower_fins: tuple[Fin, ...]
    tail_fin: Fin
    inner_fin: Fin  # the fin that is drawn over the body
    eyes: tuple[complex, ...]
    eye_radius: float
    keypoints: np.ndarray
    skeleton: Skeleton
    flexibility: float  # scales the bend, which is lateral and so is foreshortened in side view

    @cached_property
    def outline(self) -> np.ndarray:
        """The (P,) complex polygon around the body and its fins."""
        upper = _insert_fins(self.upper, self.upper_fins)
        lower = _insert_fins(self.lower, self.lower_fins)
        return np.concatenate([upper, self.tail_fin.edge[1:-1], lower[:0:-1]])


def interpolate_edge(edge: np.ndarray, u: np.ndarray | float) -> np.ndarray:
    """Return the v coordinate of the complex polyline `edge` at `u`."""
    return np.interp(u, edge.real, edge.imag)


def smooth_polyline(corners: Sequence[complex] | np.ndarray) -> np.ndarray:
    """Smooth a complex polyline by Chaikin's corner cutting. The endpoints are fixed."""
    points = np.array(corners, dtype=complex)
    for _ in range(2):
        cut_points = points[:-1, None] + np.diff(points)[:, None] * [0.25, 0.75]
        points = np.concatenate([points[:1], cut_points.ravel()[1:-1], points[-1:]])
    return points


def _insert_fins(edge: np.ndarray, fins: Sequence[Fin]) -> np.ndarray:
    parts, start = [], -1.0
    for fin in fins:
        parts += [edge[(edge.real > start) & (edge.real < fin.edge[0].real)], fin.edge]
        start = fin.edge[-1].real
    return np.concatenate([*parts, edge[edge.real > start]])


def _build_fin(
    body_edge: np.ndarray, front: float, back: float, tip: complex, corner: complex
) -> Fin:
    """Build a fin based on `body_edge` from u = `front` to `back`; `tip` ends its first ray."""
    start, end = (complex(u, interpolate_edge(body_edge, u)) for u in (front, back))
    bulge = (start + tip) / 2 - 0.012
    edge = np.concatenate(
        [smooth_polyline([start, bulge, tip]), smooth_polyline([tip, corner, end])[1:]]
    )
    return Fin(edge, root=start - 0.6 * (tip - start))


def _build_tail_fin(base: complex, tip: complex) -> Fin:
    """Build a forked fin from the `base` and the `tip` of its upper lobe."""
    leading = smooth_polyline([base, (base + tip) / 2 - 0.015, tip])
    trailing = smooth_polyline([tip, complex(1.02, 0.35 * tip.imag), 1])
    lobe = np.concatenate([leading, trailing[1:]])
    return Fin(np.concatenate([lobe, lobe[-2::-1].conj()]), root=base.real - 0.06)


def _build_side_anatomy() -> Anatomy:
    u_values = np.array([0, 0.005, 0.1, 0.29, 0.5, 0.69, 0.82, 0.88])
    back = smooth_polyline(
        u_values - 1j * np.array([0, 0.022, 0.078, 0.122, 0.118, 0.074, 0.035, 0.039])
    )
    belly = smooth_polyline(
        u_values + 1j * np.array([0, 0.02, 0.072, 0.12, 0.122, 0.076, 0.035, 0.039])
    )
    dorsal = _build_fin(back, 0.37, 0.55, tip=0.47 - 0.215j, corner=0.585 - 0.135j)
    pelvic = _build_fin(belly, 0.43, 0.49, tip=0.54 + 0.185j, corner=0.55 + 0.135j)
    anal = _build_fin(belly, 0.64, 0.76, tip=0.735 + 0.165j, corner=0.785 + 0.085j)
    pectoral = smooth_polyline(
        [0.225 + 0.04j, 0.3 + 0.035j, 0.4 + 0.075j, 0.3 + 0.1j, 0.222 + 0.058j]
    )
    eye = 0.078 - 0.017j
    keypoints = {
        "snout": 0,
        "eye": eye,
        "dorsal_fin": dorsal.edge[0],
        "pelvic_fin": pelvic.edge[0],
        "anal_fin": anal.edge[0],
        "tail_base": 0.86,
        "tail": 1,
    }
    edges = ((0, 1), (1, 2), (2, 5), (0, 3), (3, 4), (4, 5), (5, 6))
    return Anatomy(
        upper=back,
        lower=belly,
        upper_fins=(dorsal,),
        lower_fins=(pelvic, anal),
        tail_fin=_build_tail_fin(back[-1], tip=1.085 - 0.14j),
        inner_fin=Fin(pectoral, root=0.19 + 0.042j),
        eyes=(eye,),
        eye_radius=0.022,
        keypoints=np.array(list(keypoints.values())),
        skeleton=Skeleton(tuple(keypoints), edges, head=0, tail=6),
        flexibility=0.4,
    )


def _build_top_anatomy() -> Anatomy:
    u_values = np.array([0, 0.002, 0.08, 0.24, 0.44, 0.66, 0.8, 0.87])
    right = smooth_polyline(
        u_values - 1j * np.array([0, 0.03, 0.068, 0.086, 0.078, 0.046, 0.02, 0.015])
    )
    pectoral = _build_fin(right, 0.2, 0.26, tip=0.32 - 0.19j, corner=0.35 - 0.115j)
    pelvic = _build_fin(right, 0.45, 0.5, tip=0.55 - 0.115j, corner=0.56 - 0.075j)
    dorsal = smooth_polyline([0.38, 0.44 - 0.012j, 0.64 + 0.012j, 0.46 + 0.018j, 0.38])
    fin_tip = pectoral.edge[pectoral.edge.imag.argmin()]
    keypoints = {
        "snout": 0,
        "left_fin": fin_tip.conjugate(),
        "right_fin": fin_tip,
        "dorsal_fin": dorsal[0],
        "tail_base": 0.85,
        "tail": 1,
    }
    edges = ((0, 3), (1, 3), (2, 3), (3, 4), (4, 5))
    return Anatomy(
        upper=right,
        lower=right.conj(),
        upper_fins=(pectoral, pelvic),
        lower_fins=tuple(Fin(fin.edge.conj(), fin.root.conjugate()) for fin in (pectoral, pelvic)),
        tail_fin=_build_tail_fin(right[-1], tip=1.05 - 0.062j),
        inner_fin=Fin(dorsal, root=0.3),
        eyes=(0.085 - 0.047j, 0.085 + 0.047j),
        eye_radius=0.016,
        keypoints=np.array(list(keypoints.values())),
        skeleton=Skeleton(tuple(keypoints), edges, pairs=((1, 2),), head=0, tail=5),
        flexibility=1.0,
    )


ANATOMIES: dict[View, Anatomy] = {"side": _build_side_anatomy(), "top": _build_top_anatomy()}
