"""Procedural images without fish: shapes, ripples, text and noise."""

import cv2
import numpy as np
from numpy import random

# All chosen empirically.
MAX_SHAPE_COUNT = 48
SHAPE_SIZE_LIMITS = 0.015, 0.5  # over the image's side
NOISE_CELL_COUNTS = 3, 9, 27, 81  # along the image's side, for each octave of noise
RIPPLE_CELL_LIMITS = 4, 48  # the same for ripples
MAX_RIPPLE_ELONGATION = 6
MESH_PROBABILITY = 0.15  # of a net or a grating in place of ripples
TEXT_CHARACTERS = list("0123456789:-/ ABCMPT")
POOL_SIZE = 48
POOL_IMAGE_SIDE = 192
POOL_REFRESH_PROBABILITY = 0.3


class ClutterPool:
    """Samples affine crops of recently rendered clutter, which is faster than rendering each."""

    def __init__(self) -> None:
        self._images: list[np.ndarray] = []

    def sample_image(self, height: int, width: int) -> np.ndarray:
        """Return (height, width, 3) uint8 RGB."""
        if not self._images or random.random() < POOL_REFRESH_PROBABILITY:
            self._images = [*self._images[-POOL_SIZE:], render_clutter(POOL_IMAGE_SIDE)]
        step = POOL_IMAGE_SIDE / max(height, width) * random.uniform(0.3, 1.3)
        matrix = cv2.getRotationMatrix2D((0, 0), random.uniform(0, 360), step)
        matrix[:, 0] *= 1.5 ** random.uniform(-1, 1)
        matrix[:, 2] = random.uniform(0, POOL_IMAGE_SIDE, 2)
        return cv2.warpAffine(
            self._images[random.randint(len(self._images))],
            matrix,
            (width, height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REFLECT,
        )


def render_clutter(side: int) -> np.ndarray:
    """Return a (side, side, 3) uint8 image of shapes and ripples under smooth noise."""
    contrast, saturation = random.uniform(15, 110), random.random() ** 2
    base_color = random.uniform(20, 230) + saturation * random.uniform(-60, 60, 3)

    def sample_color() -> np.ndarray:
        offset = contrast * (random.normal() + saturation * random.normal(0, 0.5, 3))
        return (base_color + offset).clip(0, 255)

    image = np.full((side, side, 3), base_color.clip(0, 255), np.uint8)
    for _ in range(int(MAX_SHAPE_COUNT * random.random() ** 2) + 2):
        _draw_shape(image, sample_color().tolist())
    for _ in range(random.randint(3)):
        render_pattern = _render_mesh if random.random() < MESH_PROBABILITY else _render_ripples
        opacity, fill = render_pattern(side), np.full_like(image, sample_color())
        image = cv2.blendLinear(fill, image, opacity, 1 - opacity)
    noise = np.zeros((1, 1), np.float32)
    for count in NOISE_CELL_COUNTS:
        amplitude = contrast * random.random() ** 2 * count**-0.3
        noise = cv2.resize(noise, (count, count), interpolation=cv2.INTER_CUBIC)
        noise += random.normal(0, amplitude, noise.shape)
    noise = cv2.cvtColor(cv2.resize(noise, (side, side)), cv2.COLOR_GRAY2RGB)
    return cv2.blur(cv2.add(image, noise, dtype=cv2.CV_8U), (random.randint(1, 4),) * 2)


def draw_distractor(image: np.ndarray) -> None:
    """Draw a blob, bar, wedge or streak of uneven width through the center of `image`."""
    height, width = image.shape[:2]
    # The center line, half-width and opacity are smooth random functions of x.
    knots = random.normal(0, 1, (3, random.randint(2, 9))).astype(np.float32)
    bends, widths, opacities = cv2.resize(knots, (width, 3), interpolation=cv2.INTER_CUBIC)
    x, y = np.linspace(-1, 1, width), np.linspace(-1, 1, height)[:, None]
    start, stop = random.uniform(0.3, 1.5, 2) * (-1, 1)
    taper = (np.minimum(x - start, stop - x) * 10 ** random.uniform(0, 1.3)).clip(0, 1)
    half_widths = random.uniform(0.06, 0.6) * taper * (1 + 0.5 * random.random() * widths)
    distances = np.abs(y - 0.2 * random.random() * bends)
    opacity = ((half_widths - distances) * height / 2).clip(0, 1) * (0.85 + 0.2 * opacities)
    opacity = cv2.blur(opacity.clip(0, 1).astype(np.float32), (random.randint(1, 8),) * 2)
    gray = 255 * random.beta(0.6, 0.8)
    fill = np.full_like(image, (gray + random.normal(0, 12, 3)).clip(0, 255))
    image[...] = cv2.blendLinear(fill, image, opacity, 1 - opacity)


def _render_ripples(side: int) -> np.ndarray:
    """Return the (side, side) opacity of elongated spots or of veins, as in foam and caustics."""
    row_count = np.exp(random.uniform(*np.log(RIPPLE_CELL_LIMITS)))
    column_count = row_count / MAX_RIPPLE_ELONGATION ** random.random()
    field = random.normal(0, 1, (int(row_count) + 2, int(column_count) + 2)).astype(np.float32)
    field = cv2.resize(field, (side, side), interpolation=cv2.INTER_CUBIC)
    if random.random() < 0.25:
        field = 1.6 - 3 * np.abs(field)
    return ((field - random.uniform(0.3, 1.8)) * 10 ** random.random()).clip(0, 1)


def _render_mesh(side: int) -> np.ndarray:
    """Return the (side, side) opacity of a net, or of bars if one of its periods is long."""
    periods = side / np.exp(random.uniform(0, np.log(RIPPLE_CELL_LIMITS[1]), (2, 1)))
    rows, columns = np.arange(side) % periods < random.uniform(1, 4)
    return (rows[:, None] | columns).astype(np.float32)


def _draw_shape(image: np.ndarray, color: list[float]) -> None:
    side = len(image)
    size = side * np.exp(random.uniform(*np.log(SHAPE_SIZE_LIMITS)))
    center, kind = random.uniform(0, side, 2), random.randint(6)
    points = (center + size * random.normal(0, 0.5, (random.randint(3, 7), 2))).astype(np.int32)
    thickness = int(1 + 0.15 * size * random.random())
    if kind == 0:
        cv2.fillPoly(image, [points], color)
    elif kind == 1:
        cv2.polylines(image, [points], False, color, thickness)
    elif kind == 2:
        ends = random.uniform(-side / 2, 1.5 * side, (2, 2)).astype(np.int32)
        cv2.polylines(image, [ends], False, color, thickness)
    elif kind == 3:
        thickness = -1 if random.random() < 0.6 else thickness
        cv2.rectangle(image, points[0].tolist(), points[1].tolist(), color, thickness)
    elif kind == 4:
        text = "".join(random.choice(TEXT_CHARACTERS, random.randint(1, 9)))
        font = cv2.FONT_HERSHEY_SIMPLEX
        cv2.putText(image, text, points[0].tolist(), font, 0.2 + size / side, color)
    else:
        axes = size, size * random.uniform(0.5, 1)  # rounder than a fish
        cv2.ellipse(image, (center.tolist(), axes, random.uniform(0, 180)), color, -1)
