import numpy as np
import pytest
import torch

from mmfish.geometry.points import to_complex
from mmfish.models.heads.anchor_fish_head import AnchorFishHead
from mmfish.shape.keypoint_stats import compute_keypoint_stats


@pytest.mark.parametrize("view", ["side", "top"])
def test_proposals_are_the_transforms_of_the_predicted_keypoints(make_labels, view):
    torch.manual_seed(0)
    prior = compute_keypoint_stats(make_labels(view))
    head = AnchorFishHead(
        in_channels=32,
        generator={"type": "mmfish.AnchorFishGenerator", "strides": (8,)},
        codec={"type": "mmfish.PCAKeypointCodec", "frame": "fish", "num_components": 3},
        assigner={"type": "mmfish.PoseAssigner"},
        loss_score={"type": "mmfish.QualityScoreLoss"},
    )
    head.adapt(prior)
    head.requires_grad_(False).regress.weight.normal_(std=0.1)
    features = [torch.randn(1, 32, 6, 8)]
    scores, keypoints, *_ = head(features)
    head.proposals_only = True
    proposal_scores, transforms = head(features)

    rows, proposal_rows = (scores[:, None] == proposal_scores).numpy().nonzero()
    assert len(rows) > len(scores) / 2 and rows[0] == proposal_rows[0] == 0
    centers, axes, mirrored = prior.shape.linear_fitter(to_complex(keypoints.numpy()[rows]))
    expected = np.c_[centers.real, centers.imag, axes.real, axes.imag, mirrored]
    np.testing.assert_allclose(transforms[proposal_rows], expected, atol=0.3)
