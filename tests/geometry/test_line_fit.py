import cv2
import numpy as np
import pytest

from mmfish.geometry.line_fit import fit_extent
from mmfish.geometry.midline import fit_directed_extent, fit_midline
from mmfish.geometry.outlines import fill_outline
from mmfish.geometry.polylines import compute_polygon_area, compute_polyline_length
from mmfish.geometry.tracing import trace_logits, trace_mask
from mmfish.synthetic import Scene, Swimmer

SIZE = 900, 900


def render_outline(heading=0.0, view="side", length=600, **pose):
    return Scene([Swimmer(450, 450, heading, length, **pose)], SIZE, view).fish.outlines[0][0]


def compute_sizes(points, method="line"):
    extent = fit_extent(points, method)
    return np.array([extent.length, extent.width, compute_polygon_area(points)])


def test_rectangular_mask_has_its_pixel_dimensions():
    mask = np.zeros((100, 300), bool)
    mask[20:70, 40:240] = True
    [traced] = trace_mask(mask)
    assert compute_sizes(traced) == pytest.approx([200, 50, 10_000], rel=5e-4)
    assert fit_extent(traced).center == pytest.approx([140, 45], abs=0.01)


def test_logit_contour_has_subpixel_accuracy():
    y, x = np.mgrid[:64, :64] + 0.5
    [traced] = trace_logits(20.3 - np.hypot(x - 30.2, y - 31.7))
    assert np.hypot(*(traced - [30.2, 31.7]).T) == pytest.approx(20.3, abs=0.02)


def test_sizes_are_rotation_invariant():
    angles = np.radians(np.arange(0, 360, 0.5))
    oval = np.column_stack([330 * np.cos(angles), np.sin(angles) * (150 + 40 * np.cos(angles))])
    mask = fill_outline([oval + 450], *SIZE)
    level = compute_sizes(trace_mask(mask)[0])
    for degrees in range(7, 360, 19):
        rotation = cv2.getRotationMatrix2D((450, 450), degrees, 1)
        rotated = cv2.warpAffine(mask * np.uint8(255), rotation, SIZE) > 127
        assert compute_sizes(trace_mask(rotated)[0]) == pytest.approx(level, rel=0.003)


def test_only_paper_line_and_upright_rectangle_depend_on_rotation():
    level, rotated = render_outline(0), render_outline(75)
    for method in ("line", "min-rectangle"):
        assert compute_sizes(rotated, method) == pytest.approx(
            compute_sizes(level, method), rel=1e-3
        )
    for method in ("paper-line", "rectangle"):
        assert compute_sizes(rotated, method)[1] > 1.2 * compute_sizes(level, method)[1]


@pytest.mark.parametrize("view", ["side", "top"])
@pytest.mark.parametrize("heading", [0, 30, 90, 210, 300])
def test_heading_points_to_head(view, heading):
    direction = fit_directed_extent(render_outline(heading, view, mirrored=heading > 100)).direction
    assert direction @ [np.cos(np.radians(heading)), np.sin(np.radians(heading))] > 0.995


@pytest.mark.parametrize("bend", [0, 50, -90, 140])
def test_midline_length_is_invariant_to_bending(bend):
    straight = fit_extent(render_outline(view="top")).length
    bent = render_outline(40, "top", bend=bend)
    assert compute_polyline_length(fit_midline(bent)) == pytest.approx(straight, rel=0.02)


def test_tracing_fills_holes_drops_small_blobs_and_keeps_thin_parts():
    mask = np.zeros((100, 300), bool)
    mask[20:70, 40:200] = mask[45, 200:230] = mask[35:55, 230:250] = mask[90:93, 5:8] = True
    mask[40:50, 100:110] = False
    [traced] = trace_mask(mask)
    assert compute_sizes(traced) == pytest.approx([210, 50, 8430], rel=0.005)


def test_truncated_blob_ends_on_image_border():
    mask = np.zeros((50, 80), bool)
    mask[:20, 30:] = True
    [traced] = trace_mask(mask)
    assert [traced[:, 1].min(), traced[:, 0].max()] == pytest.approx([0, 80])
    assert trace_mask(np.zeros((5, 5), bool)) == []
