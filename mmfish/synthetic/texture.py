"""Renders the texture of a straight fish. Colors and shading constants were chosen empirically."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Literal

import cv2
import numpy as np

from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.points import to_xy
from mmfish.synthetic.anatomy import ANATOMIES, Anatomy, Fin, View, interpolate_edge
from mmfish.synthetic.background import sample_smooth_noise

Color = tuple[int, int, int]

# The rectangle of the body plane that a texture covers: the fish with its fins.
TEXTURE_ORIGIN, TEXTURE_EXTENT = -0.0625 - 0.25j, 1.1875 + 0.5j
# Texture pixels per fork length, before downsampling.
_TEXTURE_RESOLUTION = 384


@dataclass(frozen=True)
class Appearance:
    back: Color
    flank: Color
    belly: Color
    fins: Color
    marks: Color
    pattern: Literal["spots", "bars", "stripes", "waves", "plain"]


APPEARANCES = (
    Appearance(
        (66, 78, 50), (206, 160, 150), (240, 236, 224), (128, 122, 92), (34, 32, 28), "spots"
    ),
    Appearance((54, 72, 40), (178, 180, 92), (238, 232, 196), (206, 92, 48), (32, 48, 30), "bars"),
    Appearance(
        (112, 100, 62), (222, 208, 160), (242, 236, 216), (196, 180, 120), (36, 52, 110), "stripes"
    ),
    Appearance(
        (34, 96, 112), (172, 204, 208), (244, 244, 238), (104, 128, 138), (14, 30, 48), "waves"
    ),
    Appearance((52, 66, 78), (188, 200, 206), (246, 244, 238), (198, 88, 62), (0, 0, 0), "plain"),
    Appearance((176, 78, 22), (244, 156, 48), (252, 226, 170), (238, 140, 62), (0, 0, 0), "plain"),
)


def render_texture(view: View, appearance_index: int, length: float) -> np.ndarray:
    """Return premultiplied (H, W, 4) float32 RGBA, at about `length` pixels per fork length."""
    return _resize_texture(
        view,
        appearance_index % len(APPEARANCES),
        min(_TEXTURE_RESOLUTION, 16 * int(length / 14 + 1)),
    )


@cache
def _resize_texture(view: View, appearance_index: int, resolution: int) -> np.ndarray:
    size = round(TEXTURE_EXTENT.real * resolution), round(TEXTURE_EXTENT.imag * resolution)
    return cv2.resize(
        _render_full_texture(view, appearance_index), size, interpolation=cv2.INTER_AREA
    )


@cache
def _render_full_texture(view: View, appearance_index: int) -> np.ndarray:
    anatomy, appearance = ANATOMIES[view], APPEARANCES[appearance_index]
    rows, columns = (
        np.indices(
            (
                round(TEXTURE_EXTENT.imag * _TEXTURE_RESOLUTION),
                round(TEXTURE_EXTENT.real * _TEXTURE_RESOLUTION),
            )
        )
        + 0.5
    )
    body_points = (TEXTURE_ORIGIN + (columns + 1j * rows) / _TEXTURE_RESOLUTION).astype(
        np.complex64
    )
    canvas = np.zeros((*body_points.shape, 4), np.float32)

    def fill_polygon(polygon: np.ndarray) -> np.ndarray:
        return fill_outline(
            [to_xy(polygon - TEXTURE_ORIGIN) * _TEXTURE_RESOLUTION],
            body_points.shape[1],
            body_points.shape[0],
        )

    def blend_layer(mask: np.ndarray, rgb: np.ndarray, opacity: np.ndarray | float = 1.0) -> None:
        rgba = np.column_stack([rgb, np.ones(len(rgb))])
        canvas[mask] += (rgba - canvas[mask]) * np.reshape(opacity, (-1, 1))

    def blend_fin(fin: Fin, mask: np.ndarray, opacity: float) -> None:
        ray = body_points[mask] - fin.root
        ray_pattern = np.cos(np.angle(ray) * 55)
        shade = 0.72 + 0.13 * ray_pattern + 0.35 * np.abs(ray) / np.abs(fin.edge - fin.root).max()
        blend_layer(mask, np.outer(shade, appearance.fins), opacity + 0.06 * ray_pattern)

    silhouette = fill_polygon(anatomy.outline)
    for fin in (*anatomy.upper_fins, *anatomy.lower_fins, anatomy.tail_fin):
        blend_fin(fin, silhouette & fill_polygon(np.append(fin.edge, fin.root)), 0.85)
    # The scales fade out over the base of the tail fin.
    base = anatomy.upper[-1].real
    body = fill_polygon(np.concatenate([anatomy.upper, [base + 0.04], anatomy.lower[::-1]]))
    noise = sample_smooth_noise(
        np.random.default_rng(appearance_index), body_points.shape[1], body_points.shape[0], 7
    )
    colors = _compute_body_colors(view, anatomy, appearance, body_points[body], noise[body])
    blend_layer(body, colors, ((base + 0.04 - body_points[body].real) / 0.04).clip(0, 1))
    blend_fin(anatomy.inner_fin, fill_polygon(anatomy.inner_fin.edge), 0.7)
    for eye in anatomy.eyes:
        radius = np.abs(body_points - eye) / anatomy.eye_radius
        eye_mask = silhouette & (radius < 1.15)
        eye_colors = [(8, 8, 12), (8, 8, 12), (226, 206, 140), (190, 176, 130), (50, 48, 40)]
        highlight = _compute_gaussian(
            np.abs(body_points[eye_mask] - eye + 0.005 + 0.006j), 0, 0.004
        )
        blend_layer(
            eye_mask,
            _interpolate_colors(radius[eye_mask], [0, 0.6, 0.68, 0.92, 1.05], eye_colors)
            + 220 * highlight[:, None],
        )
    return cv2.GaussianBlur(canvas, (3, 3), 0.5)


def _compute_body_colors(
    view: View, anatomy: Anatomy, appearance: Appearance, body_points: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    u = body_points.real
    upper, lower = interpolate_edge(anatomy.upper, u), interpolate_edge(anatomy.lower, u)
    lateral_position = (2 * (body_points.imag - upper) / (lower - upper + 1e-6) - 1).clip(-1, 1)
    # -1 at the dorsal ridge and 1 at the belly. The top view shows only the dorsal half.
    dorsoventral = (
        lateral_position if view == "side" else 0.95 * np.abs(lateral_position) ** 1.5 - 0.95
    )
    rgb = _interpolate_colors(
        dorsoventral, [-0.85, -0.05, 0.6], [appearance.back, appearance.flank, appearance.belly]
    )

    gill = 0.225 - 0.05 * (lateral_position - 0.1) ** 2
    trunk = ((u - gill) / 0.01).clip(0, 1)
    marks = _compute_pattern_opacity(appearance, u, dorsoventral, noise) * trunk
    rgb += (np.array(appearance.marks) - rgb) * marks[:, None]

    surface_angle = np.arcsin(lateral_position)
    scales = np.abs(np.cos(u * 150 + surface_angle * 9) + np.cos(u * 150 - surface_angle * 9)) - 0.8
    shade = (0.62 + 0.38 * np.cos(surface_angle)) * (1 + 0.07 * scales * trunk + 0.025 * noise)
    shade *= 1 - 0.4 * _compute_gaussian(u, gill, 0.005) * _compute_gaussian(
        dorsoventral, 0.15, 0.9
    )
    if view == "side":
        # The lateral line.
        shade *= 1 - 0.2 * trunk * _compute_gaussian(dorsoventral, -0.3 * (0.9 - u), 0.025)
        # The mouth.
        shade *= 1 - 0.6 * (u < 0.06) * _compute_gaussian(body_points.imag, 0.004 + 0.35 * u, 0.003)
    specular = (
        46 * _compute_gaussian(lateral_position, -0.3, 0.22) * _compute_gaussian(u, 0.33, 0.38)
    )
    return rgb * shade[:, None] + specular[:, None]


def _compute_pattern_opacity(
    appearance: Appearance, u: np.ndarray, dorsoventral: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Return the opacity of the pattern color at each point."""
    upper_flank = (0.6 - 1.6 * dorsoventral).clip(0, 1)
    strength = {
        "spots": 3 * (noise - 0.75) * upper_flank,
        "bars": (1.4 * np.cos(u * 52 + 0.25 * noise) + 0.1).clip(0, 1) * upper_flank,
        "stripes": (2.5 * np.cos(dorsoventral * 14) + 0.2) * (np.abs(dorsoventral) < 0.62),
        "waves": 2
        * np.cos(u * 125 + 3 * np.sin(dorsoventral * 9) + 0.6 * noise)
        * (dorsoventral < -0.15),
        "plain": np.zeros_like(u),
    }[appearance.pattern]
    return 0.8 * strength.clip(0, 1)


def _interpolate_colors(values: np.ndarray, stops: list[float], colors: list[Color]) -> np.ndarray:
    return np.column_stack([np.interp(values, stops, channel) for channel in np.transpose(colors)])


def _compute_gaussian(values: np.ndarray, center: np.ndarray | float, width: float) -> np.ndarray:
    return np.exp(-(((values - center) / width) ** 2))
