import json
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

import mmfish
from mmfish.errors import MmfishError
from mmfish.metrics.keypoints import compute_detection_rates, match_fish
from mmfish.synthetic import render_scene


@pytest.fixture(scope="module")
def model(keypoint_model):
    return mmfish.load(keypoint_model)


@pytest.fixture(scope="module")
def scene():
    return render_scene((512, 384), "top", 6, seed=4, apart=True)


def compute_f1(predictions, ground_truth):
    return compute_detection_rates(match_fish(predictions, ground_truth), 0)["F1"]


def test_each_fish_has_keypoints_a_heading_and_an_enclosing_box(model, scene):
    predictions = model.predict(scene.pixels)
    assert compute_f1(predictions, scene.fish) > 0.8
    for fish in map(scene.fish.__getitem__, range(6)):
        nearest = predictions[
            np.abs(predictions.keypoints - fish.keypoints).sum(axis=(1, 2)).argmin()
        ]
        assert np.cos(np.radians(nearest.headings - fish.headings)) > 0.97
        x, y, length, width, degrees = nearest.rotated_boxes[0]
        box = cv2.boxPoints(((x, y), (length + 0.1, width + 0.1), degrees))
        assert all(
            cv2.pointPolygonTest(box, point, False) >= 0 for point in nearest.keypoints[0].tolist()
        )
        assert length == pytest.approx(
            np.ptp(fish.keypoints[0] @ (box[3] - box[0])) / length, rel=0.2
        )


def test_runtimes_agree_across_image_sizes_and_fish_counts(keypoint_model, model, scene):
    openvino_model, image = mmfish.load(keypoint_model, "openvino"), scene.pixels
    for pixels in image, image[:300], np.tile(image, (1, 2, 1)), image[:, :400], image:
        expected = model.predict(pixels).keypoints
        assert len(expected)
        assert openvino_model.predict(pixels).keypoints == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("size", [(1, 1), (3, 500), (240, 320)])
@pytest.mark.parametrize("gray", [0, 128, 255])
def test_blank_image_has_no_fish(model, size, gray):
    assert model.predict(np.full(size, gray, np.uint8)).keypoints.shape == (0, 6, 2)


def test_small_fish_in_a_large_frame_are_detected_once_across_tiles(model, scene):
    predictions = model.predict(np.tile(scene.pixels, (6, 8, 1)))
    shifts = [(512 * x, 384 * y) for x in range(8) for y in range(6)]
    copies = [replace(scene.fish, keypoints=scene.fish.keypoints + shift) for shift in shifts]
    assert compute_f1(predictions, type(predictions).concatenate(copies)) > 0.85


def test_fish_size_rescales_enlarged_fish_to_the_training_scale(model, scene):
    enlarged = cv2.resize(scene.pixels, None, fx=5, fy=5)
    predictions = model.predict(enlarged, fish_size=5 * model.prior.size)
    assert compute_f1(replace(predictions, keypoints=predictions.keypoints / 5), scene.fish) > 0.8


@pytest.mark.parametrize("fish_size", [0, -5, 1e5, np.inf, np.nan])
def test_impossible_fish_size_is_refused(model, scene, fish_size):
    with pytest.raises(MmfishError, match="fish_size"):
        model.predict(scene.pixels, fish_size=fish_size)


def test_pixels_of_another_dtype_are_refused(model):
    with pytest.raises(MmfishError, match=r"uint8.*float64"):
        model.predict(np.zeros((32, 32, 3)))


def test_moved_model_predicts_without_torch_or_telemetry(keypoint_model, demo_set, tmp_path):
    moved = shutil.copytree(keypoint_model, tmp_path / "élsewhere")
    program = (
        "import sys, mmfish\n"
        "for runtime in 'openvino', 'onnxruntime':\n"
        "    assert len(mmfish.load(sys.argv[1], runtime).predict(sys.argv[2]))\n"
        "assert not {'torch', 'mmengine', 'scipy', 'openvino_telemetry'} & set(sys.modules)"
    )
    subprocess.run(
        [sys.executable, "-c", program, moved, demo_set / "val" / "0001.jpg"], check=True
    )
    assert demo_set.name not in (moved / "config.json").read_text()


def edit_manifest(directory, **changes):
    manifest = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(json.dumps(manifest | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda directory: (directory / "detector.onnx").write_bytes(b"x"), "detector.onnx fails"),
        (
            lambda directory: (directory / "second_look.onnx").unlink(),
            "second_look.onnx is missing",
        ),
        (lambda directory: (directory / "model.json").write_text('{"a'), "model.json is damaged"),
        (lambda directory: (directory / "model.json").unlink(), "not a model directory"),
        (lambda directory: edit_manifest(directory, settings={}), "damaged"),
        (lambda directory: edit_manifest(directory, format_version=2), "format 2.*Upgrade"),
        (lambda directory: edit_manifest(directory, kind=[]), r"Expected `str`, got `array`.*kind"),
        (lambda directory: edit_manifest(directory, kind="boxes"), "not those of a 'boxes' model"),
        (lambda directory: edit_manifest(directory, kind="os.system"), "newer mmfish"),
    ],
)
def test_damaged_or_newer_model_is_refused(keypoint_model, tmp_path, damage, cause):
    damage(shutil.copytree(keypoint_model, tmp_path / "model"))
    with pytest.raises(MmfishError, match=cause):
        mmfish.load(tmp_path / "model")


def test_changed_setting_fails_the_checksum(keypoint_model, tmp_path):
    manifest = shutil.copytree(keypoint_model, tmp_path / "model") / "model.json"
    manifest.write_text(manifest.read_text().replace('"scale": 0.', '"scale": 0.1'))
    with pytest.raises(MmfishError, match="settings fail their checksum"):
        mmfish.load(manifest.parent)


def test_fish_are_propagated_to_the_next_frame_unless_they_are_lost(keypoint_model):
    from mmfish.synthetic import render_clip

    model, clip = mmfish.load(keypoint_model), render_clip(count=2, length=80, frames=2, seed=4)
    previous, ground_truth = model.predict(clip[0].pixels), clip[1].fish
    propagated = model.propagate_fish(clip[1].pixels, previous, model.min_score)
    assert len(propagated) == len(ground_truth) == 2
    distances = np.nanmean(
        np.abs(propagated.keypoints[:, None] - ground_truth.keypoints), axis=(2, 3)
    )
    assert distances.min(axis=1).max() < 1.5
    occluded = clip[1].pixels.copy()
    left, top, right, bottom = propagated.boxes[0].clip(0).astype(int)
    occluded[top:bottom, left:right] = np.median(occluded, axis=(0, 1))
    remaining = model.propagate_fish(occluded, previous, model.min_score)
    np.testing.assert_allclose(remaining.keypoints, propagated[1].keypoints, atol=2)
    assert not model.propagate_fish(clip[1].pixels, previous[:0], model.min_score)


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_detector_graph_decodes_each_image_of_a_batch(keypoint_model, runtime):
    from mmfish.synthetic import render_clip

    pytest.importorskip(runtime)
    detector = mmfish.load(keypoint_model, runtime=runtime).graphs["detector.onnx"]
    batch = np.stack([scene.pixels for scene in render_clip((128, 96), count=1, frames=3, seed=4)])
    scores, points, *_ = (np.split(output, 3) for output in detector(batch))
    for index, image in enumerate(batch):
        expected_scores, expected_points, *_ = detector(image[None])
        np.testing.assert_allclose(scores[index], expected_scores, atol=1e-4)
        np.testing.assert_allclose(points[index][0], expected_points[0], atol=0.01)


def test_only_misaligned_fish_are_refined_again(model, scene):
    predictor, batch_sizes = model.predictor, []

    def detect_shifted(pixels):
        scores, transforms = predictor.detector(pixels)
        is_left = transforms[:, :1] < pixels.shape[2] / 2
        transforms[:, :2] += 0.12 * is_left * transforms[:, 2:4]
        return scores, transforms

    def refine(patches):
        batch_sizes.append(len(patches))
        return predictor.second_look(patches)

    def compute_error(max_refinements):
        settings = replace(predictor.settings, max_refinements=max_refinements)
        fish = replace(predictor, settings=settings, detector=detect_shifted, second_look=refine)(
            scene.pixels, model.min_score
        )
        distances = np.linalg.norm(fish.keypoints[:, None] - scene.fish.keypoints, axis=3)
        return distances.mean(axis=2).min(axis=0).mean()

    assert compute_error(3) < 0.9 * compute_error(1)
    assert 0 < batch_sizes[1] < batch_sizes[0]
