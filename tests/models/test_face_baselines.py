"""The parts of RetinaFace and YOLO5Face that the anchor fish paper compares with."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou

from mmfish.codecs import CoordinateKeypointCodec
from mmfish.datasets.shuffling import shuffle_keypoints
from mmfish.errors import MmfishError
from mmfish.models.losses import EncodedWingLoss
from mmfish.models.task_modules import AnchorBoxGenerator, BoxOverlapAssigner, NeighbourCellAssigner


def create_single_target(x, y, length):
    points = torch.tensor([[[x - length / 2, y - 3.0], [x + length / 2, y + 3.0]]])
    sizes, images = torch.tensor([float(length)]), torch.zeros(1, dtype=torch.long)
    return SimpleNamespace(keypoints=points, sizes=sizes, images=images)


def build_generator(strides, scales):
    created = AnchorBoxGenerator(strides, scales)
    created.adapt(40.0, num_reflections=2)
    return created


@pytest.mark.parametrize("seed", range(5))
def test_overlap_assigner_matches_brute_force(seed):
    x, y, length = np.random.default_rng(seed).uniform((20, 20, 25), (108, 108, 70)).tolist()
    boxes, grids = build_generator((8, 16), (0.75, 1.5)), [(16, 16), (8, 8)]
    assignment = BoxOverlapAssigner(0.35)(create_single_target(x, y, length), grids, boxes, None)
    centers, halves = boxes.compute_cell_centers(grids)[:, None], boxes.sides[:, None] / 2
    anchors = torch.cat([centers - halves, centers + halves], dim=-1).flatten(0, 1)
    square = torch.tensor([[x, y, x, y]]) + length / 2 * torch.tensor([-1, -1, 1, 1])
    expected = (box_iou(anchors, square)[:, 0] >= 0.35).nonzero()[:, 0]
    assert len(expected) > 1
    assert sorted(2 * assignment.cells + assignment.templates) == expected.tolist()


def test_neighbor_assigner_selects_three_cells():
    assignment = NeighbourCellAssigner()(
        create_single_target(34, 46, 40), [(10, 10)], build_generator((8,), (1, 5)), None
    )
    assert sorted(assignment.cells.tolist()) == [53, 54, 64]
    assert not assignment.templates.any()


def test_coordinate_codec_unit():
    codec = CoordinateKeypointCodec()
    codec.adapt(SimpleNamespace(mean=np.zeros(2)), 40.0)
    anchors = build_generator((8,), (1, 2)).build_anchors(
        torch.tensor([[10.0, 20.0]]), torch.tensor([1])
    )
    points = torch.tensor([[[18.0, 20.0], [10.0, 4.0]]])
    assert codec.encode(points, anchors).tolist() == [[1, 0, 0, -2]]
    assert torch.equal(codec.decode(codec.encode(points, anchors), anchors), points)


def test_wing_loss_is_logarithmic_then_linear():
    loss = EncodedWingLoss(width=10, curvature=2)
    assert loss(torch.tensor([[2.0]]), torch.zeros(1, 1)) == pytest.approx(10 * math.log(2))
    assert loss(torch.tensor([[-13.0]]), torch.zeros(1, 1)) == pytest.approx(10 * math.log(6) + 3)
    assert loss(torch.zeros(0, 4), torch.zeros(0, 4)) == 0


def test_shuffle_permutes_given_fraction_of_copy(make_labels):
    labels = make_labels("top", count=200)
    before = labels.concatenate_fish().keypoints
    after = shuffle_keypoints(labels, 0.3).concatenate_fish().keypoints
    assert (before != after).any(axis=(1, 2)).sum() == 60
    assert np.array_equal(np.sort(before, axis=1), np.sort(after, axis=1))
    assert np.array_equal(labels.concatenate_fish().keypoints, before)
    with pytest.raises(MmfishError, match="from 0 to 1, not 30"):
        shuffle_keypoints(labels, 30)
