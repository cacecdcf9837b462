"""A rendered scene: its image and its ground truth."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from mmfish.geometry.outlines import compute_outline_area, fill_outline
from mmfish.geometry.points import to_complex, to_xy
from mmfish.structures import HIDDEN, UNLABELED, VISIBLE, Fish, Skeleton
from mmfish.synthetic.anatomy import ANATOMIES, View
from mmfish.synthetic.background import render_background
from mmfish.synthetic.swimmer import Swimmer
from mmfish.synthetic.texture import TEXTURE_EXTENT, TEXTURE_ORIGIN, render_texture

# The (x, y) offset of a fish's shadow on the substrate, in fork lengths. Chosen empirically.
_SHADOW_OFFSET = np.array([0.06, 0.09])


@dataclass(frozen=True)
class Scene:
    """Fish on a background. Later swimmers occlude earlier ones. Rendering is lazy."""

    swimmers: Sequence[Swimmer]
    size: tuple[int, int] = (384, 256)  # width, height
    view: View = "side"
    seed: int = 0  # of the background
    frame: int = 0  # seeds the sensor noise; the frames of a clip have the same background

    @property
    def skeleton(self) -> Skeleton:
        return ANATOMIES[self.view].skeleton

    @property
    def lengths(self) -> np.ndarray:
        """(N,) fork lengths in pixels, along the midline."""
        return np.array([swimmer.length for swimmer in self.swimmers])

    @cached_property
    def fish(self) -> Fish:
        """The labels. Upright boxes are clipped to the image; outlines and areas are not."""
        labels = [self._build_label(index) for index in range(len(self.swimmers))]
        return Fish.concatenate([Fish.create_empty(len(self.skeleton)), *labels])

    @cached_property
    def instances(self) -> np.ndarray:
        """(H, W) index of the fish that is visible at each pixel; -1 for the background."""
        instance_map = np.full(self.size[::-1], -1, np.int32)
        for index in range(len(self.swimmers)):
            instance_map[self.mask(index)] = index
        return instance_map

    def mask(self, row: int) -> np.ndarray:
        """Return the (H, W) boolean mask of the fish at index `row`, with its occluded parts."""
        return fill_outline([self._outlines[row]], *self.size)

    @cached_property
    def pixels(self) -> np.ndarray:
        """(H, W, 3) uint8 RGB."""
        background = _render_cached_background(self.seed, self.size, self.view)
        canvas = background.copy()
        if self.view == "top":
            canvas *= self._compute_illumination()[..., None]
        for swimmer, outline in zip(self.swimmers, self._outlines, strict=True):
            self._render_fish(canvas, background, swimmer, outline)
        noise = np.random.default_rng([self.seed, self.frame]).random(canvas.shape, np.float32)
        return cv2.addWeighted(canvas, 1, noise, 6, -3, dtype=cv2.CV_8U)

    @cached_property
    def _outlines(self) -> list[np.ndarray]:
        return [to_xy(swimmer.to_image(ANATOMIES[self.view].outline)) for swimmer in self.swimmers]

    def _build_label(self, index: int) -> Fish:
        swimmer, outline = self.swimmers[index], self._outlines[index]
        points = to_xy(swimmer.to_image(ANATOMIES[self.view].keypoints))
        visibility = np.full(len(points), VISIBLE)
        for occluder in self._outlines[index + 1 :]:
            polygon = occluder.astype(np.float32)
            visibility[[cv2.pointPolygonTest(polygon, xy, False) > 0 for xy in points]] = HIDDEN
        visibility[((points < 0) | (points >= self.size)).any(axis=1)] = UNLABELED

        forward = np.exp(1j * np.radians(swimmer.heading))
        aligned = to_xy(to_complex(outline) / forward)
        low, high = aligned.min(axis=0), aligned.max(axis=0)
        center = complex(*(low + high) / 2) * forward
        return Fish.create(
            [points],
            visibility=visibility,
            boxes=np.clip([outline.min(axis=0), outline.max(axis=0)], 0, self.size),
            rotated_boxes=[center.real, center.imag, *(high - low), swimmer.heading % 360],
            headings=swimmer.heading % 360,
            areas=compute_outline_area([outline]),
            outlines=[[outline]],
            track_ids=swimmer.track_id,
        )

    def _compute_illumination(self) -> np.ndarray:
        """Return the (H, W) fraction of light that reaches the substrate."""
        shadows = np.zeros((self.size[1] // 4 + 1, self.size[0] // 4 + 1), np.uint8)
        for swimmer, outline in zip(self.swimmers, self._outlines, strict=True):
            shadow = outline + _SHADOW_OFFSET * swimmer.length
            cv2.fillPoly(shadows, [(shadow * 4).astype(np.int32)], 255, cv2.LINE_AA, 4)
        blurred = cv2.GaussianBlur(shadows.astype(np.float32), (0, 0), 1.2)
        return cv2.resize(1 - blurred * (0.22 / 255), self.size)

    def _render_fish(
        self, canvas: np.ndarray, background: np.ndarray, swimmer: Swimmer, outline: np.ndarray
    ) -> None:
        corners = [outline.min(axis=0) - 2, outline.max(axis=0) + 3]
        (left, top), (right, bottom) = np.clip(corners, 0, self.size).astype(int)
        if left == right or top == bottom:
            return
        y, x = np.ogrid[top:bottom, left:right]
        region = np.s_[top:bottom, left:right]
        blend_fish(canvas[region], background[region], swimmer, self.view, x + 0.5 + 1j * (y + 0.5))


def blend_fish(
    canvas: np.ndarray, background: np.ndarray, swimmer: Swimmer, view: View, points: np.ndarray
) -> None:
    """Draw a fish on an (H, W, 3) `canvas` whose pixels lie at (H, W) complex `points`."""
    u, v = swimmer.to_body(points)
    texture = render_texture(view, swimmer.appearance_index, swimmer.length)
    resolution = texture.shape[1] / TEXTURE_EXTENT.real
    columns = (u - TEXTURE_ORIGIN.real) * resolution - 0.5
    rows = (v - TEXTURE_ORIGIN.imag) * resolution - 0.5
    rgba = cv2.remap(texture, columns, rows, cv2.INTER_LINEAR)
    canvas += rgba[..., 3:] * (swimmer.haze * background - canvas)
    canvas += (1 - swimmer.haze) * rgba[..., :3]


@lru_cache(maxsize=1)
def _render_cached_background(seed: int, size: tuple[int, int], view: View) -> np.ndarray:
    return render_background(np.random.default_rng(seed), *size, view)
