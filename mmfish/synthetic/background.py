"""Renders backgrounds: open water in side view, a substrate in top view. Tuned empirically."""

from __future__ import annotations

import cv2
import numpy as np

from mmfish.synthetic.anatomy import View

_GREEN, _BLUE = np.array([62, 128, 112]), np.array([44, 120, 168])
_SAND = np.array([232, 224, 184])


def sample_smooth_noise(
    rng: np.random.Generator, width: int, height: int, cell_size: float
) -> np.ndarray:
    """Return (height, width) float32 noise of variance about 1 and scale `cell_size` pixels."""
    coarse = rng.standard_normal(
        (int(height / cell_size) + 2, int(width / cell_size) + 2), np.float32
    )
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def render_background(rng: np.random.Generator, width: int, height: int, view: View) -> np.ndarray:
    """Return a random (height, width, 3) float32 RGB background."""
    tint = (_GREEN + (_BLUE - _GREEN) * rng.random()) * rng.uniform(0.8, 1.15)
    # The background is blurred, so half resolution is sufficient.
    render = _render_open_water if view == "side" else _render_substrate
    half_resolution = render(rng, width // 2 + 1, height // 2 + 1, tint).astype(np.float32)
    return cv2.resize(cv2.GaussianBlur(half_resolution, (3, 3), 0.7), (width, height))


def _render_open_water(
    rng: np.random.Generator, width: int, height: int, tint: np.ndarray
) -> np.ndarray:
    depth, x_fraction = np.ogrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    sun_angle = np.arctan2(x_fraction - rng.random(), depth + 0.8)
    light_rays = np.interp(sun_angle, np.linspace(-1, 1, 48), rng.standard_normal(48))
    light = 1.3 - 0.75 * depth + 0.08 * light_rays * (1 - depth) ** 2
    light += 0.03 * sample_smooth_noise(rng, width, height, height / 4)
    water = (light[..., None] * tint).clip(0, 255).astype(np.uint8)

    blade_fraction = np.linspace(0, 1, 12)
    for plant_x in rng.uniform(0, width, rng.integers(0, 5)):
        for _ in range(rng.integers(3, 8)):
            sway = rng.normal(0, 0.08) * blade_fraction + 0.025 * np.sin(
                7 * blade_fraction + rng.uniform(0, 6)
            )
            x = plant_x + rng.normal(0, 4) + height * sway
            y = height * (1 - blade_fraction * rng.uniform(0.15, 0.6))
            half_width = 0.013 * height * np.sqrt(1 - blade_fraction)
            blade = np.column_stack(
                [np.r_[x - half_width, (x + half_width)[::-1]], np.r_[y, y[::-1]]]
            )
            color = tint * [0.55, 0.72, 0.45] * rng.uniform(0.7, 1.1)
            cv2.fillPoly(water, [(blade * 16).astype(np.int32)], color.tolist(), cv2.LINE_AA, 4)
    is_particle = rng.random((height, width), np.float32) > 0.997
    return water + np.float32(60) * is_particle[..., None]


def _render_substrate(
    rng: np.random.Generator, width: int, height: int, tint: np.ndarray
) -> np.ndarray:
    sand = tint + (_SAND - tint) * rng.uniform(0.45, 0.75)
    substrate = np.full((height, width, 3), sand, np.uint8)
    for _ in range(int(rng.uniform(0.2, 1.6) * width * height / 1000)):
        x, y, size = rng.uniform(0, width), rng.uniform(0, height), rng.uniform(3, 10)
        axes, angle = (size, size * rng.uniform(0.6, 0.9)), rng.uniform(0, 180)
        for shift, shade in ((1, 0.78), (0, rng.uniform(0.8, 1.12))):  # a shadow, then its pebble
            pebble = ((x + shift, y + shift), axes, angle)
            cv2.ellipse(substrate, pebble, (sand * shade).tolist(), -1, cv2.LINE_AA)
    # Caustics: surface ripples focus sunlight into bright lines.
    caustics = sum(
        np.exp(-4 * np.abs(sample_smooth_noise(rng, width, height, cell_size)))
        for cell_size in (13, 21)
    )
    light = (
        0.92
        + rng.uniform(0.04, 0.13) * caustics
        + 0.02 * sample_smooth_noise(rng, width, height, 1.5)
    )
    light += 0.05 * sample_smooth_noise(rng, width, height, height / 2)
    return substrate * light[..., None]
