"""Samples random fish positions for a still scene."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mmfish.errors import MmfishError
from mmfish.geometry.points import to_xy
from mmfish.synthetic.anatomy import ANATOMIES, View
from mmfish.synthetic.scene import Scene
from mmfish.synthetic.swimmer import Swimmer
from mmfish.synthetic.texture import APPEARANCES

ValueRange = float | tuple[float, float]  # one value, or the bounds of a uniform distribution

# The limit of rejection sampling for one fish. Chosen empirically.
_MAX_ATTEMPTS = 500


def render_scene(
    size: tuple[int, int] = (384, 256),
    view: View = "side",
    count: int = 5,
    length: ValueRange = (60, 100),
    *,
    seed: int = 0,
    bend: float = 1.0,
    pitch: float = 35.0,
    apart: bool = False,
) -> Scene:
    """Sample a scene of randomly posed fish.

    Args:
        size: Image width and height in pixels.
        view: "side" or "top". In top view, headings are uniform.
        count: The number of fish.
        length: Fork length in pixels: one value, or a range to sample from.
        seed: Determines the output.
        bend: Scales the body curvature; 0 gives straight fish.
        pitch: In side view, the largest angle from horizontal, in degrees.
        apart: Keep each fish clear of the others and of the image border.
    """
    rng = np.random.default_rng(seed)
    swimmers: list[Swimmer] = []
    for _ in range(count):
        candidates = (
            _sample_swimmer(rng, size, view, length, bend, pitch) for _ in range(_MAX_ATTEMPTS)
        )
        accepted = next(
            (fish for fish in candidates if _is_valid_placement(fish, swimmers, size, apart)), None
        )
        if accepted is None:
            raise MmfishError(f"{count} fish of {length} px do not fit in {size[0]}x{size[1]}.")
        swimmers.append(accepted)
    # Earlier fish are farther from the camera, so they have more haze.
    hazes = np.sort(rng.uniform(0.02, 0.3, count))[::-1].tolist()
    swimmers = [replace(fish, haze=haze) for fish, haze in zip(swimmers, hazes, strict=True)]
    return Scene(swimmers, size, view, seed)


def _sample_swimmer(
    rng: np.random.Generator,
    size: tuple[int, int],
    view: View,
    length: ValueRange,
    bend: float,
    pitch: float,
) -> Swimmer:
    bend_scale = bend * ANATOMIES[view].flexibility
    mirrored = view == "side" and rng.random() < 0.5
    if view == "side":
        heading = (0 if mirrored else 180) + pitch * rng.uniform(-1, 1)
    else:
        heading = rng.uniform(0, 360)
    return Swimmer(
        x=size[0] * rng.uniform(0.06, 0.94),
        y=size[1] * rng.uniform(0.08, 0.92),
        heading=heading % 360,
        length=sample_range(rng, length),
        bend=bend_scale * rng.triangular(-70, 0, 70),
        tail_amplitude=bend_scale * rng.uniform(12, 32),
        phase=rng.random(),
        girth=rng.uniform(0.85, 1.15),
        mirrored=mirrored,
        appearance_index=int(rng.integers(len(APPEARANCES))),
    )


def sample_range(rng: np.random.Generator, value_range: ValueRange) -> float:
    """Return the value itself, or a uniform sample from a (low, high) range."""
    return float(rng.uniform(*np.broadcast_to(value_range, 2)))


def _is_valid_placement(
    fish: Swimmer, others: list[Swimmer], size: tuple[int, int], apart: bool
) -> bool:
    if not apart:
        # Fish may cross, but a fully occluded one would have a label and no pixels.
        distances = (
            abs(fish.midline.mean() - other.midline.mean()) / other.length for other in others
        )
        return all(distance > 0.35 for distance in distances)
    midline, radius = fish.midline[::4], _compute_body_radius(fish)
    if (to_xy(midline) < radius).any() or (to_xy(midline) + radius > size).any():
        return False
    return all(
        np.abs(midline[:, None] - other.midline[::4]).min() > radius + _compute_body_radius(other)
        for other in others
    )


def _compute_body_radius(fish: Swimmer) -> float:
    """Return an upper bound, in pixels, on the distance from the midline to a fin tip."""
    return 0.22 * fish.length * fish.girth + 1
