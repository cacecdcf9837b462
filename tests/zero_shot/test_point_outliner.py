from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from mmfish.errors import MmfishError

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from mmfish.zero_shot.point_outliner import outline_point  # noqa: E402


def process_inputs(images, input_points, **options):
    return {"pixel_values": torch.tensor(images), "input_points": torch.tensor(input_points)}


class ThresholdNetwork:
    """Like SAM, proposes several masks at low resolution: the background first, then the fish."""

    device = "cpu"

    def __call__(self, pixel_values, input_points):
        logits = pixel_values[None, None, ..., 0] - 128
        logits = torch.nn.functional.avg_pool2d(logits, 4)
        masks = torch.stack([torch.ones_like(logits), logits], dim=2)
        return SimpleNamespace(pred_masks=masks, iou_scores=torch.tensor([0.9, 0.5]))


@pytest.mark.parametrize("radius", [15, 300])
def test_clicked_fish_is_outlined_at_any_size(radius):
    segmenter = SimpleNamespace(processor=process_inputs, network=ThresholdNetwork())
    pixels = np.zeros((700, 1600, 3), np.uint8)
    for y in (120, 500):
        cv2.ellipse(pixels, (1250, y), (radius, radius // 3), 0, 0, 360, (255, 255, 255), -1)
    outline = outline_point(segmenter, pixels, (1252, 121))
    assert np.allclose(outline.mean(axis=0), (1250, 120), atol=0.2 * radius)
    assert np.allclose(np.ptp(outline, axis=0), (2 * radius, 2 * radius / 3), rtol=0.03, atol=2)
    with pytest.raises(MmfishError, match="No fish"):
        outline_point(segmenter, pixels, (100, 100))
