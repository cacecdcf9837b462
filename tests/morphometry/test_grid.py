import cv2
import numpy as np
import pytest

from mmfish.morphometry.scale_source import ScaleSource

SIZE = 720, 540
PX_PER_MM = 8  # of the sheet, which is 200 mm square
SHEET_CORNERS = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * 200
VIEWS = {
    "frontal": [[-100, -190], [820, -190], [820, 730], [-100, 730]],
    "oblique": [[60, -60], [760, -10], [900, 720], [-150, 640]],
    "rotated": [[360, -420], [1050, 270], [360, 960], [-330, 270]],
}
ANGLES = np.radians(np.arange(0, 360, 6))
FISH_MM = np.column_stack([40 * np.cos(ANGLES), 9 * np.sin(ANGLES)]) + 100  # 80 mm long


def render_lines(spacing_mm, width_mm):
    is_line = (np.arange(200 * PX_PER_MM) / PX_PER_MM + width_mm / 2) % spacing_mm < width_mm
    return (is_line[:, None] | is_line).astype(np.float32)


def measure_length(sheet, grid_mm, view="frontal"):
    """Photograph a fish on a sheet with values from 0 to 1, under uneven light and with noise."""
    homography = cv2.getPerspectiveTransform(SHEET_CORNERS, np.float32(VIEWS[view]))
    from_sheet = homography @ np.diag([1 / PX_PER_MM, 1 / PX_PER_MM, 1])
    photo = cv2.warpPerspective(cv2.GaussianBlur(sheet, (0, 0), 1.2), from_sheet, SIZE)
    outline = cv2.perspectiveTransform(FISH_MM[None], homography)[0]
    cv2.fillPoly(photo, [outline.astype(np.int32)], 0.5)
    photo = (30 + 190 * photo) * np.linspace(0.6, 1, SIZE[0])
    photo += np.random.default_rng(0).normal(0, 3, photo.shape)
    rgb = photo.clip(0, 255).astype(np.uint8)[..., None].repeat(3, axis=2)
    [scale] = ScaleSource.from_options(grid=grid_mm).find_grid_scales(rgb, [outline])
    return scale and np.linalg.norm(np.subtract(*scale.to_mm(outline[[0, 30]])))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(
    ("spacing_mm", "width_mm", "is_dark"), [(5, 0.5, False), (10, 0.25, True), (4, 1.25, True)]
)
def test_grid_gives_true_length(view, spacing_mm, width_mm, is_dark):
    lines = render_lines(spacing_mm, width_mm)
    length = measure_length(1 - lines if is_dark else lines, spacing_mm, view)
    assert length == pytest.approx(80, rel=0.003)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("fine_mm", "bold_mm"), [(1, 10), (2, 10), (5, 10), (5, 25)])
def test_grid_size_refers_to_bold_lines(view, fine_mm, bold_mm):
    sheet = 1 - np.maximum(0.7 * render_lines(fine_mm, 0.25), render_lines(bold_mm, 0.5))
    assert measure_length(sheet, bold_mm, view) == pytest.approx(80, rel=0.005)


def render_other_pattern(name):
    y, x = np.mgrid[: 200 * PX_PER_MM, : 200 * PX_PER_MM] / PX_PER_MM
    return {
        "plain": lambda: x > -1,
        "stripes": lambda: x % 5 < 0.5,
        "rectangles": lambda: (x % 4 < 0.5) | (y % 8 < 0.5),
        "checkerboard": lambda: (x // 5 + y // 5) % 2,
        "perforated": lambda: np.hypot(x % 5 - 2.5, y % 5 - 2.5) < 1.5,
        "distant grid": lambda: render_lines(4, 0.5) * (x < 15),
    }[name]().astype(np.float32)


@pytest.mark.parametrize(
    "name", ["plain", "stripes", "rectangles", "checkerboard", "perforated", "distant grid"]
)
def test_other_pattern_gives_no_scale(name):
    assert measure_length(render_other_pattern(name), 5) is None
