import json
import shutil
import signal
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pandas as pd
import pytest

from mmfish.apis.track import track
from mmfish.inference.model import Model
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.images import write_image
from mmfish.io.media.sequences import VideoSequence
from mmfish.io.media.video import iter_video
from mmfish.io.results.frame_journal import read_job
from mmfish.io.results.metadata import find_metadata, is_modified
from mmfish.shape import ShapeModel
from mmfish.structures import Fish, Frame, LabelSet, Skeleton
from mmfish.synthetic import Swimmer, render_clip
from mmfish.synthetic.clip import build_keypoint_labels
from mmfish.tracking.detector import Detector
from mmfish.tracking.writers.tables import read_track_table

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "track_format_1"
SIZE = 192, 96
STEP = 0.5  # pixels a frame


class BlobModel(Model):
    """A test double that detects a fish at each of two bright blobs."""

    species = ("=cod",)

    def __init__(self, shape, fish):
        super().__init__(
            SimpleNamespace(settings={}, checksums={}, parse_settings=lambda schema: schema())
        )
        self.shape, self.skeleton, self._points = shape, shape.skeleton, fish.keypoints

    def detect_fish(self, image, min_score, fish_size):
        rows = np.where(image[..., 0] > 30, image[..., 0], 0).reshape(2, -1, SIZE[0]).sum(axis=1)
        centres = np.column_stack([rows @ np.arange(SIZE[0]) / rows.sum(axis=1), [24, 72]])
        boxes = np.column_stack([centres, [(40, 8, 0)] * 2])
        return Fish.create(self._points + centres[:, None], scores=[0.9, 0.8], rotated_boxes=boxes)


@pytest.fixture(autouse=True)
def use_blob_model(monkeypatch, shape):
    fish = build_keypoint_labels([Swimmer(0, 0, 0, 40)])
    monkeypatch.setattr("mmfish.inference.pool.load_model", lambda *_: BlobModel(shape, fish))


def render_blobs(time):
    """Return an image of two blobs, of which the upper oscillates horizontally."""
    y, x = np.ogrid[: SIZE[1], : SIZE[0]]
    upper = 40 + STEP * abs((time + 200) % 400 - 200)
    intensity = sum(
        np.exp(-((x - u) ** 2 + (y - v) ** 2) / 60) for u, v in [(upper, 24), (100, 72)]
    )
    return cv2.cvtColor((250 * intensity).astype(np.uint8), cv2.COLOR_GRAY2RGB)


def write_video(path, timestamps):
    with av.open(str(path), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("h264", 25, {"g": "16", "crf": "10", "preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for timestamp in timestamps:
            frame = av.VideoFrame.from_ndarray(render_blobs(timestamp), format="rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "tank.mp4", range(150))


@pytest.fixture
def frame_directory(tmp_path):
    for index in range(12):
        write_image(tmp_path / "frames" / f"frame{index}.png", render_blobs(4 * index))
    return tmp_path / "frames"


def test_every_format_holds_the_same_tracks(run_mmfish, read_rows, video, tmp_path):
    out = {suffix: tmp_path / f"t.{suffix}" for suffix in ("csv", "json", "txt", "slp")}
    options = [part for path in out.values() for part in ("--out", path)]
    code, output, _ = run_mmfish("track", "m", video, *options, "--draw", tmp_path / "t.mp4")
    assert (code, output[:22]) == (0, "2 tracks in 150 frames")
    rows = read_rows(out["csv"])
    keys = [(int(row["frame"]), int(row["track_id"])) for row in rows]
    assert keys == [(frame, track_id) for frame in range(150) for track_id in (1, 2)]
    assert {(row["species"], row["speed_mm_s"]) for row in rows} == {("'=cod", "")}
    snouts = np.array([(row["snout_x_px"], row["snout_y_px"]) for row in rows], float)

    coco = json.loads(out["json"].read_text())
    assert [(item["image_id"] - 1, item["track_id"]) for item in coco] == keys
    assert np.array([item["keypoints"][:2] for item in coco]) == pytest.approx(snouts)
    mot = np.loadtxt(out["txt"], delimiter=",")
    assert (mot[:, :2] - (1, 0) == keys).all()
    assert mot[:, 2:6] - (1, 1, 0, 0) == pytest.approx(np.array([item["bbox"] for item in coco]))
    assert ((mot[:, 2:4] - 1 < snouts) & (snouts < mot[:, 2:4] - 1 + mot[:, 4:6])).all()
    sleap = read_labels(out["slp"])
    assert [
        (f.video_index, track_id) for f in sleap.frames for track_id in f.fish.track_ids
    ] == keys
    assert sleap.concatenate_fish().keypoints[:, 0] == pytest.approx(snouts, abs=0.01)
    assert sleap.frames[0].path == video

    drawn = list(iter_video(tmp_path / "t.mp4"))
    assert [frame.seconds for frame in drawn] == pytest.approx(np.arange(150) / 25)
    x, y = snouts[200].astype(int)
    red, green, _ = drawn[100].pixels[y, x].astype(int)
    assert red > green + 40
    assert not list(tmp_path.glob("*.resume"))


def test_a_varying_frame_rate_gives_true_times_and_speeds(read_rows, tmp_path):
    timestamps = np.cumsum([0] + [1, 4, 2] * 12).tolist()
    result = track("m", write_video(tmp_path / "v.mp4", timestamps), tmp_path / "t.csv")
    times = [float(row["time_s"]) for row in read_rows(result.tables["group"])]
    assert times == pytest.approx(np.array(timestamps) / 25)
    moving, still = (float(row["speed_px_s"]) for row in read_rows(result.tables["fish"]))
    assert (moving, still) == pytest.approx((25 * STEP, 0), abs=0.3)


def test_truncated_video_keeps_its_rows(run_mmfish, read_rows, video, tmp_path):
    (short := tmp_path / "short.mp4").write_bytes(
        video.read_bytes()[: video.stat().st_size * 2 // 3]
    )
    code, _, errors = run_mmfish("track", "m", short, "--out", tmp_path / "t.csv")
    assert (code, "cut short" in errors) == (1, True)
    frames = [frame for frame in iter_video(short) if not isinstance(frame, str)]
    assert len(read_rows(tmp_path / "t.csv")) == 2 * len(frames) > 60


def test_rates_of_image_directory_are_per_frame_without_fps(
    run_mmfish, read_rows, frame_directory, tmp_path
):
    (frame_directory / "frame5.png").write_text("damaged")
    code, _, errors = run_mmfish("track", "m", frame_directory, "--out", tmp_path / "t.csv")
    assert (code, "frame5.png" in errors) == (1, True)
    rows = read_rows(tmp_path / "t.csv")[::2]
    assert [int(row["frame"]) for row in rows] == [0, 1, 2, 3, 4, *range(6, 12)]
    assert not [name for name in rows[0] if name.endswith(("_s", "_hz")) and rows[0][name]]
    assert float(rows[4]["speed_px_frame"]) == pytest.approx(4 * STEP, rel=0.02)
    run_mmfish(
        "track", "m", frame_directory, "--out", tmp_path / "t.csv", "--fps", 10, "--mm-per-px", 3
    )
    fish = read_rows(tmp_path / "t.csv.fish.csv")[0]
    speeds = [float(fish[f"speed_{unit}_s"]) for unit in ("px", "mm", "bl")]
    assert speeds == pytest.approx([20, 60, 0.5], rel=0.02)


@pytest.mark.parametrize("cores", [1, 2, 4])
def test_a_killed_run_keeps_its_rows_and_resumes(
    run_mmfish, read_rows, video, tmp_path, monkeypatch, cores
):
    reference = track("m", video, [tmp_path / "reference.csv", tmp_path / "reference.txt"])
    find, searched, fatal_frames = Detector._detect_frame, [], {125}

    def detect_or_fail(self, frame, *rest):
        if frame.index in fatal_frames:
            raise RuntimeError("killed")
        searched.append(frame.index)
        return find(self, frame, *rest)

    monkeypatch.setattr(Detector, "_detect_frame", detect_or_fail)
    monkeypatch.setattr("mmfish.inference.pool.count_usable_cores", lambda: cores)
    outs = [tmp_path / "t.csv", tmp_path / "t.txt"]
    with pytest.raises(RuntimeError):
        track("m", video, outs)
    saved_rows = read_rows(outs[0])
    assert saved_rows and saved_rows == read_rows(reference.tables["rows"])[: len(saved_rows)]
    assert not json.loads((tmp_path / "t.csv.meta.json").read_text())["complete"]
    journal = tmp_path / "t.csv.resume"
    journal.write_bytes(journal.read_bytes()[:-50])

    code, _, errors = run_mmfish("track", "m", video, "--out", outs[0], "--min-score", 0.1)
    assert (code, "unfinished run" in errors) == (1, True)
    searched.clear()
    fatal_frames.clear()
    resumed = track("m", video, outs)
    assert resumed.resumed
    assert sorted(searched) == list(range(124, 150))  # from the record that was cut short
    for table, path in reference.tables.items():
        assert resumed.tables[table].read_bytes() == path.read_bytes()
    assert outs[1].read_bytes() == (tmp_path / "reference.txt").read_bytes()


@pytest.mark.parametrize("first_frame", [41, 42, 43, 44, 149])
def test_new_fish_is_detected_in_its_first_frame(video, tmp_path, monkeypatch, first_frame):
    """Between keyframes fish are only propagated, unless the later keyframe has more."""
    detect_fish, searches = BlobModel.detect_fish, []
    timestamps = [render_blobs(time) for time in range(150)]

    def find_visible(self, image, min_score, fish_size):
        time = np.argmin([cv2.norm(image, timestamp) for timestamp in timestamps])
        searches.append(time)
        return detect_fish(self, image, min_score, fish_size)[: 1 + (time >= first_frame)]

    def propagate_fish(self, image, before, min_score):
        return detect_fish(self, image, min_score, None)[: len(before)]

    monkeypatch.setattr(BlobModel, "detect_fish", find_visible)
    monkeypatch.setattr(BlobModel, "propagate_fish", propagate_fish)
    frames = Detector("m", "auto", None, None).iter_detections(VideoSequence(video))
    assert [len(frame.fish) for frame in frames] == [1] * first_frame + [2] * (150 - first_frame)
    assert len(searches) <= 150 / 4 + 5


def test_memory_does_not_grow_with_frame_count(tmp_path, monkeypatch):
    blocks, detect_fish = [], BlobModel.detect_fish

    def find_and_count(*arguments):
        blocks.append(sys.getallocatedblocks())
        return detect_fish(*arguments)

    monkeypatch.setattr(BlobModel, "detect_fish", find_and_count)
    track("m", write_video(tmp_path / "long.mp4", range(800)), tmp_path / "t.json")
    # To keep each frame's fish would take some 20 blocks a frame.
    assert np.mean(blocks[600:]) - np.mean(blocks[200:400]) < 400 * 5


@pytest.mark.parametrize("name", ["detections.csv", "detections.json"])
def test_predictions_are_tracked_without_a_model(run_mmfish, read_rows, tmp_path, name):
    video = write_video(tmp_path / "v.mp4", range(0, 60, 2))
    run_mmfish("predict", "m", video, "--out", tmp_path / name)
    direct = read_rows(track("m", video, tmp_path / "direct.csv").tables["rows"])
    video.unlink()
    from_predictions = read_rows(
        track(None, tmp_path / name, tmp_path / "from_predictions.csv").tables["rows"]
    )
    for column in ("frame", "time_s", "track_id", "score", "x_px", "length_px"):
        actual, expected = (
            [float(row[column]) for row in rows] for rows in (from_predictions, direct)
        )
        assert actual == pytest.approx(expected, abs=0.03)


def test_labels_can_keep_their_ids(shape, read_rows, tmp_path):
    frames = [
        Frame(
            tmp_path / f"{t}.png",
            *SIZE,
            build_keypoint_labels([Swimmer(50, 50, 0, 40, track_id=track_id)]),
            t,
        )
        for t, track_id in enumerate([7, 7, 7, 3, 3, 3])
    ]
    for frame in frames:
        write_image(frame.path, render_blobs(0))
    write_labels(LabelSet(tmp_path, shape.skeleton, frames[::-1]), tmp_path / "l.json", "coco")
    for keep_ids, ids in [(False, "111111"), (True, "777333")]:
        track(None, tmp_path / "l.json", tmp_path / "t.csv", keep_ids=keep_ids)
        assert "".join(row["track_id"] for row in read_rows(tmp_path / "t.csv")) == ids


def test_corrections_in_sleap_replace_their_predictions(video, read_rows, tmp_path):
    import sleap_io

    track("m", video, tmp_path / "t.slp")
    project = sleap_io.load_slp(str(tmp_path / "t.slp"), open_videos=False)
    prediction = project[5][0]
    fixed = sleap_io.Instance.from_numpy(
        prediction.numpy() + 3, prediction.skeleton, track=prediction.track
    )
    project[5].instances.append(fixed)
    sleap_io.save_slp(project, str(tmp_path / "fixed.slp"), embed=False, verbose=False)
    result = track(
        None, tmp_path / "fixed.slp", tmp_path / "t.csv", keep_ids=True, appearance=False
    )
    rows = read_rows(result.tables["rows"])
    assert (len(rows), result.problems) == (300, [])
    assert [float(row["y_px"]) for row in rows[8:13:2]] == pytest.approx([24, 27, 24])


def test_a_camera_runs_until_it_is_interrupted(run_mmfish, read_rows, monkeypatch, tmp_path):
    class Camera:
        def __init__(self, name):
            self.frames = 0

        def read(self):
            self.frames += 1
            if self.frames == 30:
                signal.getsignal(signal.SIGINT)(signal.SIGINT, None)
            return True, render_blobs(self.frames)

        def get(self, _):
            return 5000 + 50 * self.frames

        isOpened = release = lambda self: True

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    command = "track", "m", "rtsp://me:secret@pen.invalid/live", "--out", tmp_path / "t.csv"
    assert run_mmfish(*command, "--draw", tmp_path / "t.mp4")[0] == 0
    times = [float(row["time_s"]) for row in read_rows(tmp_path / "t.csv")[::2]]
    assert times == pytest.approx(np.arange(30) / 20)
    assert len(list(iter_video(tmp_path / "t.mp4"))) == 30
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())
    assert "cannot be made again" in run_mmfish(*command)[2]


def test_only_unchanged_tracks_are_replaced(run_mmfish, frame_directory, video, tmp_path):
    (tmp_path / "notes.csv").write_text("mine")
    source = shutil.copy(video, tmp_path)
    assert run_mmfish("track", "m", frame_directory, "--out", tmp_path / "t.txt")[0] == 0
    (tmp_path / "t.txt").write_text("corrected")
    before = {file: file.read_bytes() for file in tmp_path.glob("*.*")}
    for name in ("notes.csv", "t.txt", "tank.mp4"):
        code, _, errors = run_mmfish("track", "m", source, "--out", tmp_path / name)
        assert (code, name in errors) == (1, True)
    assert {file: file.read_bytes() for file in tmp_path.glob("*.*")} == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["VIDEO"], "needs a model"),
        (["m", "missing.mp4"], "missing.mp4"),
        (["m", "VIDEO", "--start", "3", "--end", "2"], "less than end"),
        (["m", "VIDEO", "--regions", "missing.json"], "missing.json"),
        (["m", "VIDEO", "--fps", "0"], "(--fps) must be finite and above 0"),
        (["m", "VIDEO", "--head", "nose"], "'nose'"),
        (["m", "VIDEO", "--fish-size", "inf"], "inf"),
        (["m", "VIDEO", "--out", "t.xlsx"], "written as .csv"),
    ],
)
def test_invalid_argument_is_named_and_nothing_is_written(
    run_mmfish, video, tmp_path, arguments, cause
):
    arguments = [video if item == "VIDEO" else item for item in arguments]
    code, _, errors = run_mmfish("track", *arguments, "--out", tmp_path / "t.csv")
    assert (code, cause in errors, list(tmp_path.iterdir())) == (1, True, [])


def test_a_trained_model_tracks_an_enlarged_video(keypoint_model, read_rows, monkeypatch, tmp_path):
    monkeypatch.undo()
    clip = render_clip(count=2, length=80, frames=24, seed=4)
    with av.open(str(tmp_path / "v.mp4"), "w") as container:
        stream = container.add_stream("h264", 30, {"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = 3 * 384, 3 * 256
        for scene in clip:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(scene.pixels, format="rgb24")))
        container.mux(stream.encode())
    track(keypoint_model, tmp_path / "v.mp4", tmp_path / "t.csv", fish_size=240, count=2)
    rows = sorted(read_rows(tmp_path / "t.csv"), key=lambda row: int(row["track_id"]))
    detections = np.array([[float(row["x_px"]), float(row["y_px"])] for row in rows]).reshape(
        2, 24, 2
    )
    ground_truth = 3 * np.array([[[item.x, item.y] for item in frame] for frame in clip.frames])
    # In every frame, although one fish crosses the other around the ninth.
    assert detections[np.argsort(detections[:, 0, 0])] == pytest.approx(
        ground_truth.swapaxes(0, 1)[np.argsort(ground_truth[0, :, 0])], abs=25
    )


def test_loaded_model_gives_the_rows_of_its_directory(shape, video, tmp_path):
    model = BlobModel(shape, build_keypoint_labels([Swimmer(0, 0, 0, 40)]))
    rows = track(model, video).to_dataframe()
    assert (len(rows), set(rows["species"])) == (300, {"=cod"})
    assert rows.equals(track("m", video, tmp_path / "t.csv").to_dataframe())


@pytest.mark.parametrize(("head_source", "angle"), [("guess", 0), (None, 0), ("given", 180)])
def test_motion_corrects_the_guessed_head_of_a_model(shape, video, head_source, angle):
    skeleton = replace(shape.skeleton, names=Skeleton.create_unnamed(len(shape.skeleton)).names)
    model = BlobModel(
        replace(shape, skeleton=skeleton), build_keypoint_labels([Swimmer(0, 0, 180, 40)])
    )
    if head_source:
        model.directory.settings["head_source"] = head_source
    assert set(track(model, video).to_dataframe()["angle_deg"]) == {angle}


def test_result_and_resume_file_of_format_1_open(shape, tmp_path, monkeypatch):
    """The run in the fixture was killed after its last detection; `finished` is the full run."""
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    metadata = find_metadata(Path("finished.csv"))
    assert (metadata.frames, metadata.tracks, metadata.complete) == (30, 2, True)
    assert is_modified(Path("finished.csv"), metadata) is False

    stored_shape = ShapeModel.from_dict(json.loads(Path("shape.json").read_text()))
    model, job = BlobModel(stored_shape, Fish.create_empty(0)), read_job(Path("killed.csv.resume"))
    model.directory.checksums, model.species = job["model"], metadata.species
    monkeypatch.setattr(model, "detect_fish", None)
    result = track(model, "tank.mp4", "killed.csv", min_score=job["settings"][0])
    assert result.resumed
    for table, name in metadata.tables.items():
        actual, expected = result.to_dataframe(table), read_track_table(Path(name))
        pd.testing.assert_frame_equal(
            actual.iloc[:, : expected.shape[1]], expected, rtol=1e-3, atol=1e-3
        )
