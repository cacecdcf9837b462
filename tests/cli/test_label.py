import errno
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import av
import numpy as np
import pytest

import mmfish
from mmfish.apis.label import label
from mmfish.autolabel import pipeline, routes
from mmfish.errors import MmfishError
from mmfish.inference.workers import limit_cores
from mmfish.io.labels import read_labels
from mmfish.io.media.images import write_image
from mmfish.structures import Fish
from mmfish.synthetic import Scene, Swimmer

SIZE = 256, 192
SCENES = [
    Scene(
        [
            Swimmer(x=60 + 12 * index, y=35, heading=0, length=56, phase=0.3 * index),
            Swimmer(x=200 - 9 * index, y=95, heading=180, length=62, phase=0.2 * index),
            Swimmer(x=50 + 14 * index, y=155, heading=0, length=60, phase=0.3 * index),
        ],
        SIZE,
        "top",
        frame=index,
    )
    for index in range(10)
]


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    image_directory = tmp_path_factory.mktemp("tank")
    for index, scene in enumerate(SCENES):
        write_image(image_directory / f"Fisk å {index}.PNG", scene.pixels)
    return image_directory


def assert_heads_match(fish, scene):
    distances = np.linalg.norm(fish.keypoints[:, :1] - scene.fish.keypoints[:, 0], axis=2)
    assert distances.shape == (3, 3) and distances.min(axis=0).max() < 4


def test_directory_is_labeled_without_torch(image_directory, tmp_path, run_mmfish):
    out = tmp_path / "out"
    script = (
        "import sys; sys.modules.update(torch=None, transformers=None, mmcv=None);"
        "from mmfish.cli.app import main; main()"
    )
    command = [sys.executable, "-c", script, "label", image_directory, "--out", out]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "30 model-labelled fish" in process.stdout
    assert sorted(path.name for path in out.iterdir()) == ["images", "labels.json"]
    assert "Model-labelled" in json.loads((out / "labels.json").read_text())["info"]["description"]
    labels = read_labels(out)
    assert labels.skeleton.names == ("head", "front", "body", "rear", "tail")
    for frame, scene in zip(labels.frames, SCENES, strict=True):
        assert frame.path.read_bytes() == (image_directory / frame.path.name).read_bytes()
        assert_heads_match(frame.fish, scene)
        assert frame.fish.scores.min() > 0.5 and all(frame.fish.outlines)
    assert run_mmfish("measure", out, "--masks", "--out", tmp_path / "sizes.csv")[0] == 0
    assert len((tmp_path / "sizes.csv").read_text().splitlines()) == 31


def test_video_gives_requested_frame_count(tmp_path):
    with av.open(str(tmp_path / "tank.mp4"), "w") as video:
        stream = video.add_stream("mpeg4", rate=25, width=SIZE[0], height=SIZE[1], bit_rate=10**7)
        for scene in SCENES:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(scene.pixels, "rgb24")))
        video.mux(stream.encode())
    assert label(tmp_path / "tank.mp4", tmp_path / "out", frames=3).routes == {"background": 3}
    for frame in read_labels(tmp_path / "out").frames:
        assert frame.path.name == f"tank_frame{frame.id - 1:06d}.jpg"
        assert_heads_match(frame.fish, SCENES[frame.id - 1])


def test_interrupted_run_resumes_with_identical_labels(image_directory, tmp_path, monkeypatch):
    label(image_directory, tmp_path / "uninterrupted", frames=4)
    subtract, calls = routes.subtract_background, []

    def interrupt_third_call(background, pixels, **options):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return subtract(background, pixels, **options)

    monkeypatch.setattr(routes, "subtract_background", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt), limit_cores(1):  # calls are in the order of the frames
        label(image_directory, tmp_path / "out", frames=4)
    with pytest.raises(MmfishError, match="unfinished run with different inputs"):
        label(image_directory, tmp_path / "out", frames=5)
    interrupted_count = len(calls)  # the fourth frame may have started
    label(image_directory, tmp_path / "out", frames=4)
    assert len(calls) == interrupted_count + 2
    uninterrupted, resumed = (tmp_path / name / "labels.json" for name in ("uninterrupted", "out"))
    assert resumed.read_bytes() == uninterrupted.read_bytes()


@pytest.mark.parametrize("name", ["labels.json", "notes.txt"])
def test_existing_files_need_overwrite(image_directory, tmp_path, run_mmfish, name):
    (tmp_path / name).write_text("mine")
    code, _, error = run_mmfish("label", image_directory, "--out", tmp_path)
    assert code == 1 and "is not empty" in error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]

    assert run_mmfish("label", image_directory, "--out", tmp_path, "--overwrite")[0] == 0
    assert len(read_labels(tmp_path / "labels.json").frames) == 10
    assert name == "labels.json" or (tmp_path / name).read_text() == "mine"


def test_concurrent_run_on_same_output_is_refused(image_directory, tmp_path, monkeypatch):
    subtract = routes.subtract_background

    def start_second_run(background, pixels, **options):
        with pytest.raises(MmfishError, match="Another run is writing"):
            label(image_directory, tmp_path / "out", frames=2)
        return subtract(background, pixels, **options)

    monkeypatch.setattr(routes, "subtract_background", start_second_run)
    assert len(label(image_directory, tmp_path / "out", frames=2).labels.frames) == 2


def test_full_disk_gives_one_line_error_and_run_can_be_repeated(
    image_directory, tmp_path, monkeypatch
):
    def raise_disk_full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", raise_disk_full)
        with pytest.raises(MmfishError, match=r"^Cannot write .*No space left on device\.$"):
            label(image_directory, tmp_path / "out", frames=2)
    assert len(label(image_directory, tmp_path / "out", frames=2).labels.frames) == 2


def test_output_inside_input_is_refused(image_directory):
    with pytest.raises(MmfishError, match="is inside the input"):
        label(image_directory, image_directory / "labels")


def test_damaged_images_are_reported_and_others_labeled(image_directory, tmp_path, run_mmfish):
    copy = shutil.copytree(image_directory, tmp_path / "tank")
    (copy / "Fisk å 4.PNG").write_bytes((copy / "Fisk å 4.PNG").read_bytes()[:3000])
    (copy / "empty.jpg").touch()
    code, _, error = run_mmfish("label", copy, "--out", tmp_path / "out")
    assert code == 1 and "Fisk å 4.PNG" in error and "empty.jpg" in error
    assert len(read_labels(tmp_path / "out").frames) == 9


def test_missing_extra_is_named_and_leaves_no_output(image_directory, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    photo = image_directory / "Fisk å 0.PNG"
    with pytest.raises(MmfishError, match=r"fewer than 8 frames.*\[label\] extra"):
        label(photo, tmp_path / "out")
    with pytest.raises(MmfishError, match=r"cannot be subtracted\.$"):
        label(photo, tmp_path / "out", route="background")
    assert not (tmp_path / "out").exists()


def test_verification_model_reverses_uncertain_fish(image_directory, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from mmfish.apis import label as label_module
    from mmfish.apis import train as training

    ground_truth = label(image_directory, tmp_path / "first").labels
    score, training_sets = pipeline.score_pseudo_labels, []

    def reverse_first_fish(*arguments):
        scores = score(*arguments)
        return replace(
            scores, head_log_odds=np.r_[-0.1 * scores.head_log_odds[0], scores.head_log_odds[1:]]
        )

    class Oracle:
        def predict(self, path, min_score):
            [frame] = [frame for frame in ground_truth.frames if frame.path.name == path.name]
            return Fish.create(frame.fish.keypoints, scores=np.full(3, 0.9))

    monkeypatch.setattr(pipeline, "score_pseudo_labels", reverse_first_fish)
    monkeypatch.setattr(
        training, "train", lambda file, *_, **__: training_sets.append(read_labels(file))
    )
    monkeypatch.setattr(label_module, "load_model", lambda path: Oracle())
    checked = label(image_directory, tmp_path / "out").labels
    assert training_sets[0].concatenate_fish().crowd.tolist() == [True] + [False] * 29
    assert_heads_match(checked.frames[0].fish, SCENES[0])

    def raise_missing_extra(purpose):
        raise MmfishError("No training.")

    monkeypatch.setattr(label_module, "prepare_plugin", raise_missing_extra)
    unchecked = label(image_directory, tmp_path / "plain").labels.frames[0].fish
    assert np.array_equal(unchecked.keypoints[0], checked.frames[0].fish.keypoints[0, ::-1])
    assert unchecked.scores[0] < 0.6


def test_trained_model_labels_equal_its_predictions(keypoint_model, demo_set, tmp_path):
    label(demo_set / "val", tmp_path / "out", model=keypoint_model, frames=2, min_score=0.2)
    labels, model = read_labels(tmp_path / "out"), mmfish.load(keypoint_model)
    assert labels.skeleton.names == model.skeleton.names
    for frame in labels.frames:
        predicted = model.predict(frame.path, 0.2)
        assert np.allclose(frame.fish.keypoints, predicted.keypoints, atol=1e-3, equal_nan=True)
        assert np.allclose(frame.fish.scores, predicted.scores)
