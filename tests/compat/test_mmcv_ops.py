import math
import sys

import pytest
import torch

from mmfish.compat.mmcv_ops import EXTENSION_MODULE, FallbackOps


def test_mmcvs_nms_works():
    from mmcv.ops import nms

    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]])
    assert nms(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.5)[1].tolist() == [1, 2]


def test_mmcvs_rotated_ops_work():
    from mmcv.ops import box_iou_rotated, nms_rotated

    # A fish that points down and right, one half a length ahead of it, and one across it.
    turn, ahead = math.atan2(3, 4), (16, 12)
    boxes = torch.tensor([[0, 0, 40, 10, turn], [*ahead, 40, 10, turn], [0, 0, 10, 40, turn]])
    assert box_iou_rotated(boxes[:1], boxes)[0].tolist() == pytest.approx([1, 1 / 3, 1 / 7], 1e-4)
    shares = box_iou_rotated(boxes[1:], boxes[[0, 0]], mode="iof", aligned=True)
    assert shares.tolist() == pytest.approx([1 / 2, 1 / 4], 1e-4)
    assert nms_rotated(boxes, torch.tensor([0.5, 0.9, 0.7]), 0.3)[1].tolist() == [1, 2]


def test_rotated_ops_agree_with_the_compiled_ones(monkeypatch):
    from mmcv.ops import box_iou_rotated, nms_rotated

    if isinstance(sys.modules[EXTENSION_MODULE], FallbackOps):
        pytest.skip("needs compiled mmcv")
    draws = torch.rand(400, 7, generator=torch.Generator().manual_seed(0))
    boxes = draws[:, :5] * torch.tensor([150, 150, 60, 60, 14]) + torch.tensor([0, 0, 2, 2, -7])
    scores, labels, a, b = draws[:, 5], draws[:, 6].round(), boxes[:200], boxes[200:]

    def results():
        return [
            *(
                box_iou_rotated(a, b, mode, aligned, clockwise)
                for mode in ("iou", "iof")
                for aligned in (False, True)
                for clockwise in (False, True)
            ),
            *(nms_rotated(boxes, scores, limit)[1] for limit in (0.1, 0.3, 0.5)),
            nms_rotated(boxes, scores, 0.3, labels)[1],
        ]

    compiled = results()
    for op in (box_iou_rotated, nms_rotated):
        monkeypatch.setattr(sys.modules[op.__module__], "ext_module", FallbackOps(EXTENSION_MODULE))
    for actual, reference in zip(results(), compiled, strict=True):
        assert reference.any()
        torch.testing.assert_close(actual, reference, atol=1e-4, rtol=0)


def test_focal_loss_and_its_gradient(monkeypatch):
    from mmcv.ops import focal_loss

    monkeypatch.setattr(focal_loss, "ext_module", FallbackOps(EXTENSION_MODULE))
    logits = torch.zeros(2, 1, requires_grad=True)
    losses = focal_loss.sigmoid_focal_loss(logits, torch.tensor([0, 1]), 2.0, 0.25, None, "none")
    losses.sum().backward()
    value, slope = math.log(2) / 4, math.log(2) / 4 + 1 / 8
    assert losses.flatten().tolist() == pytest.approx([0.25 * value, 0.75 * value])
    assert logits.grad.flatten().tolist() == pytest.approx([-0.25 * slope, 0.75 * slope])


def test_missing_op_error_gives_install_command():
    with pytest.raises(NotImplementedError, match=r"'roi_align_forward'.*conda-forge"):
        FallbackOps("ops").roi_align_forward()
