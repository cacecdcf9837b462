import json
import shutil
import subprocess
import sys
from pathlib import Path

import av
import pandas as pd
import pytest
from distributed import LocalCluster

import mmfish
from mmfish.errors import MmfishError
from mmfish.inference.video_task import VideoTask
from mmfish.io.media.images import write_image
from mmfish.io.results.frame_journal import Journal
from mmfish.io.results.metadata import find_metadata
from mmfish.io.video_tree import is_video_tree, list_video_tree
from mmfish.reporting.result_set import read_result_set
from mmfish.reporting.sample import Sample
from mmfish.synthetic import render_clip

FRAME_COUNT = 6
VIDEOS = [("001", "a.mp4"), ("=reef", "a.mp4"), ("=reef", "day 2/b.mp4")]


@pytest.fixture(scope="module")
def rendered_season(tmp_path_factory):
    root = tmp_path_factory.mktemp("season")
    for seed, (site, name) in enumerate(VIDEOS):
        path = root / site / name
        path.parent.mkdir(parents=True, exist_ok=True)
        clip = render_clip((256, 192), count=2, frames=FRAME_COUNT, seed=seed)
        with av.open(str(path), "w") as container:
            stream = container.add_stream("h264", 30, {"crf": "15"}, width=256, height=192)
            for scene in clip:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(scene.pixels, "rgb24")))
            container.mux(stream.encode())
    return root


@pytest.fixture
def season(rendered_season, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(rendered_season, Path("season"))


@pytest.fixture(scope="module")
def model(keypoint_model):
    return mmfish.load(keypoint_model)


@pytest.fixture
def started_videos(monkeypatch):
    """The name of each video that this process runs a command on."""
    names, run_command = [], VideoTask.run_command
    monkeypatch.setattr(
        VideoTask, "run_command", lambda task: names.append(task.name) or run_command(task)
    )
    return names


def list_sites(table):
    return list(dict.fromkeys(zip(table["site"], table["video"], strict=True)))


def interrupt_at_frame(monkeypatch, frame_number):
    """Raise KeyboardInterrupt once, after that many records. Return the list of all records."""
    records, record_items = [], Journal.record_items

    def record_until_interrupt(journal, items):
        for item in record_items(journal, items):
            records.append(item)
            if len(records) == frame_number:
                raise KeyboardInterrupt
            yield item

    monkeypatch.setattr(Journal, "record_items", record_until_interrupt)
    return records


def test_site_is_the_first_directory_below_the_inputs(season):
    def list_names(*paths):
        return [(video.site, video.name) for video in list_video_tree([*map(Path, paths)])[0]]

    assert list_names("season") == list_names("season/001", "season/001/../=reef") == VIDEOS
    assert list_names("season/001", "season/001/a.mp4") == [("001", "a.mp4")]
    assert is_video_tree([season / "001"])
    assert not is_video_tree([season / "001/a.mp4"])
    assert not is_video_tree([season, Path("labels.json")])


@pytest.mark.parametrize("out", ["fish.csv", "fish.json"])
def test_combined_predictions_equal_those_of_one_stream(season, model, out):
    result = mmfish.predict(model, season, out)
    expected = mmfish.predict(model, season)
    assert (result.images, result.fish) == (3 * FRAME_COUNT, expected.fish)
    assert result.metadata.images == expected.metadata.images
    pd.testing.assert_frame_equal(result.to_dataframe(), expected.to_dataframe(), atol=0.03)
    assert list_sites(result.to_dataframe()) == VIDEOS
    labels = mmfish.read_labels(out, include_predictions=True)
    assert [len(frame.fish) for frame in labels.frames] == [i.fish for i in result.metadata.images]
    assert [find_metadata(Path(video.result)).frames for video in result.metadata.videos] == [6] * 3
    assert f"{3 * FRAME_COUNT} frames" in mmfish.report(out, "report.html", pictures=False)


def test_photos_beside_videos_are_predicted_and_drawn(season, model):
    write_image(season / "photo.png", render_clip(frames=1)[0].pixels)
    table = mmfish.predict(model, season, "fish.csv", draw="drawn").to_dataframe()
    assert list_sites(table) == [("", ""), *VIDEOS]
    assert table["image"][0] == str(season / "photo.png")
    assert len(list(Path("drawn").rglob("*.jpg"))) == 1 + 3 * FRAME_COUNT
    assert ",'=reef,a.mp4" in Path("fish.csv").read_text()


def test_scale_of_one_site_is_not_applied_to_the_same_name_at_another(season, model):
    Path("scales.csv").write_text("video,mm_per_px\n001/a.mp4,0.5\n")
    result = mmfish.measure(season, "sizes.csv", model=model, scales="scales.csv")
    expected = mmfish.measure(season, model=model, scales="scales.csv")
    table = result.to_dataframe()
    pd.testing.assert_frame_equal(table, expected.to_dataframe())
    assert str(result) == str(expected)
    assert list_sites(table.dropna(subset="length_mm")) == [("001", "a.mp4")]


def test_each_table_of_track_is_combined_and_reported(season, model):
    for site, name in (("001", "left"), ("=reef", "right")):
        zone = {"name": name, "type": "zone", "points": [[0, 0], [256, 192]]}
        Path(f"{site}.json").write_text(json.dumps([zone]))
    result = mmfish.track(model, season, ["tracks.txt", "tracks.csv"], regions="{site}.json")
    single = mmfish.track(model, season / "=reef/a.mp4", regions="=reef.json")
    assert {"rows", "fish", "group", "counts", "behavior", "zones"} <= set(result.tables)
    for name in result.tables:
        table, expected = result.to_dataframe(name), single.to_dataframe(name)
        assert list(table) == [*expected, "site", "video"]
        assert list_sites(table) == (VIDEOS if len(expected) else [])
        selected = table[(table["site"] == "=reef") & (table["video"] == "a.mp4")]
        selected = selected[list(expected)].reset_index(drop=True)
        pd.testing.assert_frame_equal(selected, expected, check_dtype=False)
    assert Path("tracks.csv.per-video/001/a.mp4/tracks.txt").stat().st_size

    result_set = read_result_set(Path("tracks.csv"))
    assert len(result_set.frames) == 3 * FRAME_COUNT and not result_set.warnings
    assert len(Sample.from_result(result_set).fish) == result.tracks
    mmfish.report("tracks.csv", "report.html", pictures=False)
    assert all(text in Path("report.html").read_text() for text in (">left<", ">right<", "001/a"))


def test_tracks_without_an_output_stay_in_memory(season, model):
    assert list_sites(mmfish.track(model, season / "001").to_dataframe("fish")) == VIDEOS[:1]
    assert list(Path().iterdir()) == [season]


def test_only_new_and_changed_videos_are_run(season, model, started_videos):
    mmfish.predict(model, season, "fish.csv")
    shutil.copy(season / "001/a.mp4", season / "001/new.mp4")
    shutil.copy(season / "001/a.mp4", season / "=reef/a.mp4")
    moved = season.rename("moved")
    started_videos.clear()
    result = mmfish.predict(model, moved, "fish.csv", overwrite=True)
    assert started_videos == [str(moved / "001/new.mp4"), str(moved / "=reef/a.mp4")]
    assert all(Path(path).is_file() for path in result.to_dataframe()["image"])
    started_videos.clear()
    assert mmfish.predict(model, moved, "fish.csv", min_score=1).fish == 0
    assert len(started_videos) == 4


def test_bad_video_and_edited_result_lose_only_their_own_rows(season, keypoint_model, run_mmfish):
    (season / "001/bad.mp4").write_bytes(b"not a video")
    command = "predict", keypoint_model, season, "--out", "fish.csv", "--workers", 1
    code, _, error = run_mmfish(*command)
    assert code == 1 and error.count("\n") == 1 and "bad.mp4" in error
    assert len(find_metadata(Path("fish.csv")).videos) == 3
    edited = Path("fish.csv.per-video/001/a.mp4/fish.csv")
    edited.write_text("my notes")
    code, _, error = run_mmfish(*command)
    assert code == 1 and "was modified" in error and edited.read_text() == "my notes"
    assert len(find_metadata(Path("fish.csv")).videos) == 2


def test_error_of_every_video_is_raised_once_and_leaves_nothing(season, model):
    with pytest.raises(MmfishError, match=r"missing\.csv"):
        mmfish.measure(season, "sizes.csv", model=model, weights="missing.csv")
    assert list(Path().iterdir()) == [season]


def test_interrupted_batch_keeps_finished_videos_and_frames(season, model, monkeypatch):
    mmfish.predict(model, season, "expected.csv")
    records = interrupt_at_frame(monkeypatch, FRAME_COUNT + 2)
    with pytest.raises(KeyboardInterrupt):
        mmfish.predict(model, season, "fish.csv")
    metadata = find_metadata(Path("fish.csv"))
    assert not metadata.complete and metadata.frames == FRAME_COUNT
    with pytest.raises(MmfishError, match="unfinished run"):
        mmfish.predict(model, season, "fish.csv", min_score=0.1)
    mmfish.predict(model, season, "fish.csv")
    assert len(records) == 3 * FRAME_COUNT
    assert Path("fish.csv").read_bytes() == Path("expected.csv").read_bytes()


def test_unfinished_run_of_one_stream_is_resumed(season, model, monkeypatch):
    """Version 0.3.0 wrote one journal for all the videos of a directory."""
    records = interrupt_at_frame(monkeypatch, FRAME_COUNT + 2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("mmfish.inference.video_batch.is_video_tree", lambda _: False)
        mmfish.predict(model, season, "fish.csv")
    assert mmfish.predict(model, season, "fish.csv").images == len(records) == 3 * FRAME_COUNT


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("season", {"scheduler": "missing.json"}, "missing.json does not exist"),
        ("season", {"workers": 0}, "workers"),
        ("season", {"scheduler": "missing.json", "out": None}, "needs out"),
        ("photo.png", {"scheduler": "missing.json"}, "needs videos"),
    ],
)
def test_invalid_cluster_options_are_refused(season, model, inputs, options, message):
    with pytest.raises(MmfishError, match=message):
        mmfish.predict(model, inputs, **{"out": "fish.csv"} | options)
    assert list(Path().iterdir()) == [season]


def test_scheduler_gives_the_same_table(season, model, keypoint_model, run_mmfish):
    mmfish.measure(season, "expected.csv", model=model, mm_per_px=0.5)
    with LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as own_cluster:
        options = "--model", keypoint_model, "--mm-per-px", 0.5, "--out", "sizes.csv"
        address = own_cluster.scheduler_address
        assert run_mmfish("measure", season, *options, "--scheduler", address)[0] == 0
    assert Path("sizes.csv").read_bytes() == Path("expected.csv").read_bytes()


def test_script_without_a_main_guard_survives_a_dead_worker(season, model, keypoint_model):
    """The first worker to record a third frame of any video exits. All sockets are on loopback."""
    Path("script.py").write_text(f"""
import json, os, psutil, mmfish
from pathlib import Path
from mmfish.inference.video_task import VideoTask

def run_command(task, run=VideoTask.run_command):
    from mmfish.io.results import frame_journal
    encode_item = vars(frame_journal).setdefault("original", frame_journal._encode_item)
    def encode_or_exit(item):
        if item.index == 2 and item.path.name == "b.mp4" and not Path("hosts").exists():
            parent = psutil.Process().parent()
            sockets = [s for p in (parent, *parent.children()) for s in p.net_connections()]
            Path("hosts").write_text(json.dumps([s.laddr.ip for s in sockets]))
            os._exit(1)
        with open("frames", "a") as file:
            file.write("x")
        return encode_item(item)
    frame_journal._encode_item = encode_or_exit
    return run(task)

VideoTask.run_command = property(lambda task, run=run_command: lambda: run(task))
mmfish.predict({str(keypoint_model)!r}, "season", "fish.csv", workers=2)
""")
    process = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert set(json.loads(Path("hosts").read_text())) == {"127.0.0.1"}
    assert len(Path("frames").read_text()) == 3 * FRAME_COUNT
    mmfish.predict(model, season, "expected.csv")
    assert Path("fish.csv").read_bytes() == Path("expected.csv").read_bytes()
