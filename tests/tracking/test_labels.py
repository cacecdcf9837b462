"""`track` on label files."""

import json
import subprocess
import sys
from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mmfish.apis.track import track
from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.media.images import orient_points, orient_size
from mmfish.io.results.metadata import guard_result
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.shape.skeleton_inference import resolve_head

NORWEGIAN = "hale", "midt", "snute"  # tail, middle, snout


def build_keypoints(frame_count=30, speed=2, fish_count=1):
    """Return (T, N, 3, 2) fish of 48 px that move along +x, with the leading keypoint first."""
    t, row, offset = np.meshgrid(range(frame_count), range(fish_count), [48, 24, 0], indexing="ij")
    return np.stack([100 + speed * t + offset, 50 + 60 * row], axis=-1)


def test_without_out_nothing_is_written_and_tables_are_equal(write_coco, tmp_path, monkeypatch):
    labels = write_coco(build_keypoints(fish_count=2))
    monkeypatch.chdir(tmp_path)
    in_memory = track(None, str(labels), fps=30, mm_per_px=0.5)
    assert list(tmp_path.iterdir()) == [labels]
    assert in_memory.to_dataframe()["speed_mm_s"].tolist() == [30] * 60
    on_disk = track(None, labels, "t.csv", fps=30, mm_per_px=0.5)
    for table in ("rows", "fish", "group"):
        pd.testing.assert_frame_equal(in_memory.to_dataframe(table), on_disk.to_dataframe(table))


def test_scale_of_labels_is_used(write_coco):
    result = track(None, write_coco(build_keypoints(), mm_per_px=0.25))
    assert result.to_dataframe("fish")["length_mm"].item() == 12


@pytest.mark.parametrize(
    ("names", "speed", "head", "angle", "source"),
    [
        (NORWEGIAN, 2, None, 0, "motion"),
        (NORWEGIAN, -2, None, 180, "motion"),
        (NORWEGIAN, 2, "Hale", 180, "given"),
        (NORWEGIAN, 0, "snute", 0, "given"),
        (("tail", "middle", "snout"), -2, None, 0, "names"),
        (("tail", "middle", "snout"), 2, "tail", 180, "given"),
    ],
)
def test_head_is_given_or_from_names_or_from_motion(write_coco, names, speed, head, angle, source):
    labels = write_coco(build_keypoints(speed=speed)[:, :, ::-1], names)
    result = track(None, labels, fps=30, head=head)
    rows = result.to_dataframe()
    assert (set(rows["angle_deg"]), set(rows["flags"])) == ({angle}, {""})
    assert result.metadata.settings["head_source"] == source


def test_undetermined_head_gives_no_heading(run_mmfish, read_rows, write_coco, tmp_path):
    keypoints = build_keypoints(speed=0) + np.random.default_rng(0).normal(0, 0.3, (30, 1, 3, 2))
    labels = write_coco(keypoints, NORWEGIAN)
    code, _, errors = run_mmfish("track", labels, "--fps", 30, "--out", tmp_path / "t.csv")
    assert (code, "--head" in errors) == (0, True)
    rows = read_rows(tmp_path / "t.csv")
    assert {(row["angle_deg"], row["flags"]) for row in rows} == {("", "head_unknown")}
    [summary] = read_rows(tmp_path / "t.csv.fish.csv")
    assert (summary["flags"], summary["length_frames"]) == ("head_unknown", "30")


@pytest.mark.parametrize("seed", range(5))
def test_unrelated_photos_show_no_motion(write_coco, seed):
    offsets = np.random.default_rng(seed).normal(0, 20, (100, 1, 1, 2))
    labels = write_coco(build_keypoints(100, speed=0) + offsets + 200, NORWEGIAN)
    assert resolve_head(read_labels(labels, require_images=False))[1] == "guess"


@pytest.mark.parametrize(
    ("numbers", "frames"),
    [
        (range(100, 200, 5), range(0, 100, 5)),
        ([*range(10), *range(16, 26)], [*range(10), *range(16, 26)]),
        ([round(t * 1000 / 30) for t in range(20)], range(20)),
        (range(1_700_000_000, 1_700_000_140, 7), range(20)),
    ],
    ids=["subsampled", "missing images", "milliseconds", "clock"],
)
def test_image_numbers_give_times(run_mmfish, read_rows, write_coco, tmp_path, numbers, frames):
    labels = write_coco(build_keypoints(100)[list(frames)], numbers=numbers)
    code, _, errors = run_mmfish("track", labels, "--fps", 30, "--out", tmp_path / "t.csv")
    assert (code, "skip numbers" in errors) == (0, True)
    assert [float(row["speed_px_s"]) for row in read_rows(tmp_path / "t.csv")] == [60] * 20


def test_dropped_avi_frames_keep_their_time(tmp_path):
    timestamps = [*range(20), *range(30, 50)]
    with av.open(str(tmp_path / "tank.avi"), "w") as container:
        stream = container.add_stream("mpeg4", 25)
        stream.codec_context.width, stream.codec_context.height = 256, 64
        for timestamp in timestamps:
            frame = av.VideoFrame.from_ndarray(np.zeros((64, 256, 3), np.uint8), format="rgb24")
            frame.pts, frame.time_base = timestamp, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    boxes = "".join(
        f'<box frame="{index}" xtl="{20 + 2 * t}" xbr="{60 + 2 * t}" ytl="20" ybr="30"/>'
        for index, t in enumerate(timestamps)
    )
    (tmp_path / "annotations.xml").write_text(
        "<annotations><version>1.1</version><meta><task><source>tank.avi</source></task></meta>"
        f'<track id="0" label="fish">{boxes}</track></annotations>'
    )
    rows = track(None, tmp_path / "annotations.xml").to_dataframe()
    assert rows["time_s"].tolist() == pytest.approx(np.array(timestamps) / 25)
    assert rows["speed_px_s"].tolist() == [50] * 40


def test_fast_beat_of_three_keypoints_is_withheld_with_a_warning(write_coco, caplog):
    keypoints = build_keypoints(90).astype(float)
    keypoints[:, 0, 2, 1] += 5 * np.sin(2 * np.pi * 22 * np.arange(90) / 30)
    [summary] = track(None, write_coco(keypoints), fps=30).to_dataframe("fish").to_dict("records")
    assert np.isnan(summary["tail_beat_hz"]) and summary["flags"] == "aliased_beat"
    assert "aliased" in caplog.text


def test_regular_beat_of_three_keypoints_is_not_taken_for_a_side_view(write_coco):
    keypoints = build_keypoints(90).astype(float)
    keypoints[:, 0, 2, 1] += 5 * np.sin(2 * np.pi * 4 * np.arange(90) / 30)
    summary = track(None, write_coco(keypoints), fps=30).to_dataframe("fish")
    assert summary["tail_beat_hz"].item() == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize(("count", "expected_code"), [(12, 1), (23, 1), (24, 0), (30, 0)])
def test_count_below_visible_fish_is_a_problem(
    run_mmfish, write_coco, tmp_path, count, expected_code
):
    labels = write_coco(build_keypoints(10, fish_count=24))
    code, _, errors = run_mmfish("track", labels, "--count", count, "--out", tmp_path / "t.csv")
    assert (code, "most often 24" in errors) == (expected_code, bool(expected_code))


def test_second_run_on_one_output_is_refused(write_coco, tmp_path):
    labels, out = write_coco(build_keypoints()), tmp_path / "t.csv"
    with guard_result([out], "track"), pytest.raises(MmfishError, match="Another run"):
        track(None, labels, out, overwrite=True)
    assert len(track(None, labels, out).to_dataframe()) == 30


def test_edited_table_is_replaced_only_with_overwrite(run_mmfish, write_coco, tmp_path):
    out = tmp_path / "t.csv"
    command = "track", write_coco(build_keypoints()), "--fps", 30, "--out", out
    assert run_mmfish(*command)[0] == run_mmfish(*command)[0] == 0
    original = out.read_bytes()
    out.write_bytes(edited := original.replace(b",48.0,", b",60.0,"))
    assert (run_mmfish(*command)[0], out.read_bytes()) == (1, edited)
    assert (run_mmfish(*command, "--overwrite")[0], out.read_bytes()) == (0, original)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file size limit")
def test_full_disk_under_sleap_output_is_one_line(write_coco, tmp_path):
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000));"
        "from mmfish.cli.app import main; main()"
    )
    arguments = "track", write_coco(build_keypoints()), "--fps", "30", "--out", tmp_path / "t.slp"
    process = subprocess.run(
        [sys.executable, "-B", "-c", script, *arguments],
        capture_output=True,
        text=True,
        check=False,
    )
    [line] = process.stderr.splitlines()
    assert (process.returncode, "t.slp" in line, (tmp_path / "t.slp").exists()) == (1, True, False)


def test_mixed_exif_orientations_give_the_same_tracks(write_coco, tmp_path):
    keypoints, size = build_keypoints(12).astype(float), (240, 160)
    corners = [[30, 10], [210, 10], [235, 150], [5, 150]]
    scale = ScaleSource.from_options(board=(400, 300), corners=corners)
    path = write_coco(keypoints, width=240, height=160)
    expected = track(None, path, fps=30, scale=scale).to_dataframe()

    orientations = [1, 3, 6, 8] * 3
    path = write_coco(
        [orient_points(p, o, size) for p, o in zip(keypoints, orientations, strict=True)]
    )
    document = json.loads(path.read_text())
    for image, orientation in zip(document["images"], orientations, strict=True):
        exif = Image.Exif()
        exif[274] = orientation
        Image.new("RGB", size).save(tmp_path / image["file_name"], exif=exif)
        image["width"], image["height"] = orient_size(size, orientation)
    path.write_text(json.dumps(document))
    pd.testing.assert_frame_equal(track(None, path, fps=30, scale=scale).to_dataframe(), expected)
    with pytest.raises(MmfishError, match="differ in EXIF orientation"):
        track(None, path, tmp_path / "tracks.slp", fps=30)


def test_sleap_files_of_anamorphic_video_have_stored_pixels(tmp_path):
    import sleap_io

    with av.open(tmp_path / "tank.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=30, width=160, height=96)
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        for _ in range(5):
            container.mux(stream.encode(av.VideoFrame(160, 96, "yuv420p")))
        container.mux(stream.encode())
    points = '<points label="snout" points="60,20"/><points label="tail" points="20,20"/>'
    frames = "".join(f'<skeleton frame="{index}">{points}</skeleton>' for index in range(5))
    path = tmp_path / "annotations.xml"
    path.write_text(
        "<annotations><meta><task><source>tank.mp4</source></task></meta>"
        f'<track id="0" label="cod">{frames}</track></annotations>'
    )
    track(None, path, tmp_path / "tracked.slp")
    write_labels(read_labels(path), tmp_path / "converted.slp", "sleap")
    for name in ("tracked.slp", "converted.slp"):
        instance = sleap_io.load_slp(str(tmp_path / name), open_videos=False)[0].instances[0]
        assert instance.numpy().tolist() == [[59.5, 19.5], [19.5, 19.5]]
        assert read_labels(tmp_path / name).frames[0].fish.keypoints[0, 0].tolist() == [90, 20]
