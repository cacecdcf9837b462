"""Tiny networks with random weights, saved and then loaded by path as published ones are."""

from importlib import import_module
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from mmfish.apis.label import label
from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels
from mmfish.io.media.images import write_image
from mmfish.synthetic import Scene, Swimmer

# The original OpenMMLab stack has too old a torch for it.
tf = pytest.importorskip("transformers")
predictor = import_module("mmfish.zero_shot.predictor")
networks = import_module("mmfish.zero_shot.networks")

SCENE = Scene([Swimmer(60, 40, 10, 70), Swimmer(150, 80, 200, 80)], (200, 120), "side")
LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
SQUARE = {"height": 64, "width": 64}


def build_owl_vit():
    words = ["<|startoftext|>", "f", "i", "s", "h</w>", "<|endoftext|>"]
    tokenizer = tf.CLIPTokenizer(
        {word: n + 1 for n, word in enumerate(words)}, [], model_max_length=16
    )
    config = tf.OwlViTConfig(
        text_config={**LAYERS, "vocab_size": 8, "bos_token_id": 1, "eos_token_id": 6},
        vision_config={**LAYERS, "image_size": 64, "patch_size": 32},
        projection_dim=16,
    )
    images = tf.OwlViTImageProcessor(size=SQUARE)
    return tf.OwlViTForObjectDetection(config), tf.OwlViTProcessor(images, tokenizer)


def build_grounding_dino():
    # The model finds its phrases by BERT's own numbers for [CLS], [SEP] and the full stop.
    tokens = {
        0: "[PAD]",
        100: "[UNK]",
        101: "[CLS]",
        102: "[SEP]",
        103: "[MASK]",
        1012: ".",
        1013: "fish",
    }
    tokenizer = tf.BertTokenizer({tokens.get(n, f"w{n}"): n for n in range(1014)})
    sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    config = tf.GroundingDinoConfig(
        backbone_config=tf.SwinConfig(
            embed_dim=8, depths=[1, 1], num_heads=[1, 1], window_size=2, out_indices=[1, 2]
        ),
        text_config={**LAYERS, "model_type": "bert", "vocab_size": 1014},
        d_model=32,
        num_queries=4,
        num_feature_levels=2,
        **{f"encoder_{name}": size for name, size in sizes.items()},
        **{f"decoder_{name}": size for name, size in (sizes | {"layers": 2}).items()},
    )
    images = tf.GroundingDinoImageProcessor(size={"shortest_edge": 64, "longest_edge": 128})
    return tf.GroundingDinoForObjectDetection(config), tf.GroundingDinoProcessor(images, tokenizer)


def build_sam():
    vision = {"image_size": 64, "output_channels": 32, "num_pos_feats": 16, "mlp_dim": 16}
    config = tf.SamConfig(
        vision_config={**LAYERS, **vision, "global_attn_indexes": [0]},
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 2},
    )
    images = tf.SamImageProcessor(size={"longest_edge": 64}, pad_size=SQUARE)
    return tf.SamModel(config), tf.SamProcessor(images)


def build_sam2():
    backbone = tf.Sam2HieraDetConfig(
        hidden_size=8,
        image_size=[64, 64],
        blocks_per_stage=[1, 1, 1, 1],
        embed_dim_per_stage=[8, 16, 32, 64],
        num_attention_heads_per_stage=[1, 1, 1, 1],
        window_size_per_stage=[4, 4, 2, 2],
        global_attention_blocks=[],
    )
    config = tf.Sam2Config(
        vision_config={
            "backbone_config": backbone,
            "backbone_channel_list": [64, 32, 16, 8],
            "backbone_feature_sizes": [[16, 16], [8, 8], [4, 4]],
            "fpn_hidden_size": 32,
        },
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 16, "num_attention_heads": 2},
    )
    return tf.Sam2Model(config), tf.Sam2Processor(tf.Sam2ImageProcessor(size=SQUARE))


@pytest.fixture(scope="module")
def model_paths(tmp_path_factory):
    paths = {}
    for build in (build_owl_vit, build_grounding_dino, build_sam, build_sam2):
        torch.manual_seed(0)
        paths[build] = str(tmp_path_factory.mktemp(build.__name__))
        for part in build():
            part.save_pretrained(paths[build])
    return paths


@pytest.mark.parametrize("builder", [build_owl_vit, build_grounding_dino])
def test_detector_boxes_are_in_image_pixels(model_paths, builder):
    detector = networks.Detector(model_paths[builder], "Fish")
    assert detector.text == ("fish." if builder is build_grounding_dino else [["Fish"]])
    (boxes, scores), (doubled, _) = (
        detector(np.full((60 * zoom, 100 * zoom, 3), 90, np.uint8)) for zoom in (1, 2)
    )
    assert boxes.shape == (4, 4) and ((scores >= 0) & (scores <= 1)).all()
    assert np.allclose(doubled, 2 * boxes, atol=0.01) and boxes.max() > 2


@pytest.mark.parametrize("builder", [build_sam, build_sam2])
def test_sam_gives_full_size_mask_for_every_box(model_paths, builder):
    boxes = np.array([10, 10, 60, 50]) + 5.0 * np.arange(10)[:, None]
    masks = [logits for logits, _ in networks.Segmenter(model_paths[builder])(SCENE.pixels, boxes)]
    assert [logits.shape for logits in masks] == [(120, 200)] * 10
    assert not np.array_equal(masks[0], masks[9])


@pytest.mark.parametrize(
    "builders", [(build_grounding_dino, build_sam), (build_owl_vit, build_sam2)]
)
def test_photo_is_labeled_from_boxes_and_masks(model_paths, tmp_path, monkeypatch, builders):
    """The networks run, and the true masks then replace their random ones."""
    segment = networks.Segmenter.__call__

    def segment_with_ground_truth(self, pixels, boxes):
        for number, (logits, _) in enumerate(segment(self, pixels, boxes)):
            assert logits.shape == (120, 200)
            yield np.where(SCENE.mask(number % 2), 5.0, -5.0), 0.9

    monkeypatch.setattr(networks.Segmenter, "__call__", segment_with_ground_truth)
    monkeypatch.setattr(predictor, "MAX_SIDE", 200)
    monkeypatch.setattr(predictor, "NMS_IOU_THRESHOLD", 1.0)
    write_image(tmp_path / "photo.png", SCENE.pixels.repeat(2, axis=0).repeat(2, axis=1))
    names = {"detector": model_paths[builders[0]], "segmenter": model_paths[builders[1]]}
    result = label(tmp_path / "photo.png", tmp_path / "out", min_score=0, **names)
    fish = read_labels(tmp_path / "out").concatenate_fish()
    assert result.routes == {"zero-shot": 1}
    assert np.abs(fish.keypoints[:, 0] - 2 * SCENE.fish.keypoints[:, 0]).max() < 6

    with pytest.raises(MmfishError, match="No fish was found"):
        label(tmp_path / "photo.png", tmp_path / "none", min_score=1.1, **names)
    assert not (tmp_path / "none").exists()


def test_wrong_model_type_is_rejected(model_paths, tmp_path):
    with pytest.raises(MmfishError, match="takes SAM or SAM 2"):
        networks.Segmenter(model_paths[build_owl_vit])
    for name in (model_paths[build_sam], str(tmp_path)):
        with pytest.raises(MmfishError, match="Cannot load"):
            networks.Detector(name, "fish")


@pytest.mark.parametrize(
    ("scores", "kept"), [([0.6, 0.04], 1), ([0.06, 0.015, 0.01], 2), ([0.02, 0.02], 0)]
)
def test_owl_vit_threshold_follows_best_score(model_paths, scores, kept):
    predict, prompts = (
        predictor.ZeroShotPredictor(
            model_paths[build_owl_vit], model_paths[build_sam], "fish", None
        ),
        [],
    )
    boxes = np.array([0.0, 0, 20, 20]) + 30 * np.arange(len(scores))[:, None]

    def record_prompts(pixels, boxes):
        prompts.extend(boxes)
        return [(np.full((120, 200), -1.0), 1.0)] * len(boxes)

    predict.detector = Mock(return_value=(boxes, np.array(scores)), is_grounding=False)
    predict.segmenter = record_prompts
    assert not len(predict(SCENE.pixels)) and len(prompts) == kept


def test_sam2_runs_at_another_input_size(model_paths):
    segmenter = networks.Segmenter(model_paths[build_sam2], input_size=128)
    inputs = segmenter.processor(images=SCENE.pixels, input_boxes=[[[0, 0, 200, 120]]])
    assert inputs["input_boxes"].flatten().tolist() == [0, 0, 128, 128]
    [(logits, _)] = segmenter(SCENE.pixels, np.array([[10.0, 10, 60, 50]]))
    assert logits.shape == (120, 200)


def test_box_outline_is_in_frame_pixels_and_spans_its_box(model_paths, monkeypatch):
    box_outliner = import_module("mmfish.zero_shot.box_outliner")
    monkeypatch.setattr(box_outliner, "MAX_SIDE", 200)
    outline_boxes = box_outliner.SamBoxOutliner(model_paths[build_sam2])
    outline_boxes.segmenter = lambda _, boxes: [(np.where(SCENE.mask(1), 5.0, -5.0), 0.9)] * 2
    [expected] = SCENE.fish.outlines[1]
    boxes = 2 * np.array([[*expected.min(axis=0), *expected.max(axis=0)], [0, 0, 200, 120]])
    (outline, _), (partial_outline, _) = outline_boxes(np.zeros((240, 400, 3), np.uint8), boxes)
    assert [*outline.min(axis=0), *outline.max(axis=0)] == pytest.approx(boxes[0], abs=4)
    assert partial_outline is None
