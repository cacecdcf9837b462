from pathlib import Path

import numpy as np
import pytest
import torch

from mmfish.codecs import build_pca_codec
from mmfish.datasets.fish_dataset import TrainingFrame
from mmfish.datasets.transforms.targets import build_keypoint_targets
from mmfish.engine.configs import get_packaged_config, load_config
from mmfish.models import task_modules
from mmfish.models.task_modules.targets import KeypointTargets
from mmfish.registry import MODELS
from mmfish.shape import SimilarityTransform
from mmfish.shape.keypoint_stats import compute_keypoint_stats

GRIDS = [(125, 125), (63, 63)]


def build_targets(labels, prior, count):
    fish = labels.concatenate_fish()[:count]
    example = TrainingFrame(None, (1000, 1000), fish, fish.keypoints, np.empty((0, 4)))
    unmoved = SimilarityTransform(
        np.zeros(count, complex), np.ones(count, complex), np.zeros(count, bool)
    )
    columns = build_keypoint_targets(example, np.arange(count), unmoved, prior.shape)
    columns["images"] = np.zeros(count, np.int64)
    return KeypointTargets(**{name: torch.from_numpy(values) for name, values in columns.items()})


def build_components(labels, frame, strides):
    prior, codec = compute_keypoint_stats(labels), build_pca_codec(frame)
    generator = task_modules.AnchorFishGenerator(strides)
    codec.adapt(prior.shape, 100)
    generator.adapt(100, len(prior.shape.reflections))
    return prior, generator, codec


def test_cell_centers_are_row_major_per_level():
    generator = task_modules.AnchorFishGenerator((8, 16))
    generator.adapt(50, 2)
    assert generator.compute_cell_centers([(2, 2), (1, 1)]).tolist() == [
        *([4, 4], [12, 4], [4, 12], [12, 12]),
        [8, 8],
    ]
    assert torch.rad2deg(generator.angles).tolist() == pytest.approx([*range(0, 360, 45)] * 2)
    assert generator.mirrored.tolist() == [False] * 8 + [True] * 8


def test_distance_assigner_matches_brute_force(make_labels):
    labels = make_labels("top")
    prior, generator, codec = build_components(labels, "image", (8, 16))
    fish, centers = build_targets(labels, prior, 60), generator.compute_cell_centers(GRIDS)
    every = generator.build_anchors(
        centers.repeat_interleave(8, 0), torch.arange(8).repeat(len(centers))
    )
    distances = torch.cdist(
        codec.compute_anchor_keypoints(every).flatten(1).double(),
        fish.keypoints.flatten(1).double(),
    )
    expected = distances <= distances.amin(dim=0).clamp(min=30)
    owners = distances.masked_fill(~expected, torch.inf).argmin(dim=1)
    expected = {(int(row), int(owners[row])) for row in expected.any(dim=1).nonzero()}

    predictions = task_modules.DistanceAssigner(0.15)(fish, GRIDS, generator, codec)
    anchors = predictions.cells * 8 + predictions.templates
    assert set(zip(anchors.tolist(), predictions.fish.tolist(), strict=True)) == expected
    assert len(predictions.fish.unique()) == 60


def test_pose_assigner_matches_heading_and_reflection(make_labels):
    labels = make_labels("side")
    prior, generator, codec = build_components(labels, "fish", (8,))
    fish = build_targets(labels, prior, 50)
    predictions = task_modules.PoseAssigner(0.2)(fish, GRIDS[:1], generator, codec)
    anchors = generator.build_anchors(
        generator.compute_cell_centers(GRIDS[:1])[predictions.cells], predictions.templates
    )
    ground_truth = fish.select(predictions.fish)
    assert len(predictions.fish.unique()) == 50
    assert (anchors.mirrored == ground_truth.mirrored).all()
    assert (anchors.angles - ground_truth.angles).cos().min() > np.cos(np.radians(30))
    assert ((anchors.centers - ground_truth.centers).norm(dim=1) <= 0.2 * ground_truth.sizes).all()


def test_mining_keeps_the_hardest_negatives_of_each_image():
    logits = torch.arange(16.0).reshape(2, 8)
    positive = torch.zeros(2, 8, dtype=torch.bool)
    positive[0, [0, 7]] = True
    negative = ~positive
    negative[:, 6] = False
    kept = task_modules.HardNegativeMiner(ratio=2)(logits, positive, negative)
    assert [row.nonzero().flatten().tolist() for row in kept] == [[2, 3, 4, 5], [5, 7]]


def build_head(name, labels):
    prior = compute_keypoint_stats(labels, scale=1)
    head = MODELS.build(load_config(Path(get_packaged_config(name))).model.head)
    head.adapt(prior)
    return head, prior


@pytest.mark.parametrize("name", ["anchor_fish_nano", "anchor_fish_vgg16"])
@pytest.mark.parametrize("count", [0, 100])
def test_full_hd_frame_trains_with_or_without_fish(make_labels, name, count):
    labels = make_labels()
    head, prior = build_head(name, labels)
    features = [
        torch.rand(1, head.in_channels, 1088 // s, 1920 // s) for s in head.generator.strides
    ]
    ignored = torch.zeros(1, 1088, 1920, dtype=torch.bool)
    targets = build_targets(labels, prior, count)
    total = sum(head.loss(features, targets, ignored, targets).values())
    total.backward()
    assert 0 < total < torch.inf
    assert all(weight.grad.isfinite().all() for weight in head.parameters())


def test_low_score_peak_stays_among_candidates(make_labels):
    head, _ = build_head("anchor_fish_nano", make_labels())
    torch.nn.init.eye_(head.score.weight)
    torch.nn.init.zeros_(head.score.bias)
    maps = torch.full((1, head.in_channels, 16, 16), -9.0)
    maps[0, :4, :8] = 2 + torch.rand(4, 8, 16, generator=torch.manual_seed(0))
    maps[0, :4, :8] += torch.arange(16)
    maps[0, 0, 12, 12] = 0
    scores = head([maps])[0]
    assert len(scores) == 64
    assert scores[-1] == 0.5


@pytest.mark.parametrize("name", ["anchor_fish_nano", "anchor_fish_vgg16"])
def test_ignored_region_has_no_gradient(make_labels, name):
    labels = make_labels()
    head, prior = build_head(name, labels)
    features = [
        torch.rand(1, head.in_channels, 64 // stride, 64 // stride, requires_grad=True)
        for stride in head.generator.strides
    ]
    ignored = torch.zeros(1, 64, 64, dtype=torch.bool)
    ignored[:, :, :48] = True
    targets = build_targets(labels, prior, 0)
    sum(head.loss(features, targets, ignored, targets).values()).backward()
    assert not any(maps.grad[..., : 3 * maps.shape[3] // 4].any() for maps in features)
    assert any(maps.grad.any() for maps in features)
