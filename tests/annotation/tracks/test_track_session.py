"""Actions on identities, and the files that follow from them."""

import json
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mmfish.annotation.frame_cache import FrameCache
from mmfish.annotation.tracks import updater
from mmfish.annotation.tracks.store import ReviewStore
from mmfish.annotation.tracks.video import TrackedVideo
from mmfish.apis.review import review
from mmfish.apis.track import track
from mmfish.errors import MmfishError
from mmfish.io.frame_source import open_sequence
from mmfish.io.regions import Region
from mmfish.io.results.metadata import ResultMetadata

from ..editor import FRAME_COUNT
from ..firefox import wait_until

FIXTURES = Path(__file__).parents[2] / "fixtures"


def read_table(result, ending=""):
    return pd.read_csv(f"{result}{ending}")


def test_random_actions_agree_with_relabeling_each_row(open_tab, result):
    tab, random = open_tab(result), np.random.default_rng(0)
    identities = tab.session.identities
    frames, history = identities.frames, [identities.track_ids.copy()]
    for action in random.choice(["swap", "split", "merge"] * 2 + ["undo"], 200).tolist():
        expected, frame = history[-1].copy(), int(random.integers(FRAME_COUNT))
        first, second = random.choice(np.unique(expected), 2, replace=False).tolist()
        is_first, is_second, is_later = expected == first, expected == second, frames >= frame
        try:
            tab.send_action(action, *[first, second][: 2 - (action == "split")], frame=frame)
        except MmfishError:
            assert np.array_equal(identities.track_ids, expected)
            continue
        if action == "swap":
            expected[is_first & is_later], expected[is_second & is_later] = second, first
        elif action == "split":
            [expected[is_first & is_later]] = identities.spans.keys() - set(expected)
        elif action == "merge":
            [expected[is_first | is_second]] = identities.spans.keys() & {first, second}
        history = history[:-1] if action == "undo" else [*history, expected]
        assert np.array_equal(identities.track_ids, history[-1])
        assert len(set(zip(frames, history[-1], strict=True))) == len(frames)
    assert len(history) > 30
    assert np.array_equal(open_tab(result).session.identities.track_ids, history[-1])


def test_every_file_follows_and_the_original_is_restored(open_tab, result):
    original = {ending: read_table(result, ending) for ending in ("", ".fish.csv", ".group.csv")}
    tab = open_tab(result)
    tab.send_action("swap_at_crossing", 1, 2, crossing=0)
    tab.send_action("merge", 4, 3)
    review(result.with_suffix(".txt"), serve=False)
    fish = read_table(result, ".fish.csv")
    assert fish["doubtful_links"].tolist() == [0, 0, 1]
    assert fish["speed_px_s"].tolist() == pytest.approx([161.6, 161.6, 150], rel=0.01)
    assert read_table(result, ".group.csv")["count"].tolist() == [3] * FRAME_COUNT
    assert set(pd.read_csv(result.with_suffix(".txt"), header=None)[1]) == {1, 2, 3}

    open_tab(result).send_action("restore")
    review(result, serve=False)
    for ending, table in original.items():
        pd.testing.assert_frame_equal(read_table(result, ending), table, atol=0.02)


@pytest.mark.parametrize("is_same_server", [True, False])
def test_stale_tab_cannot_overwrite_an_edit(open_tab, result, is_same_server):
    first = open_tab(result)
    second = open_tab(first.session if is_same_server else result, "second")
    first.send_action("swap", 1, 2, frame=5)
    for arguments in (("delete", 2), ("restore",)):
        with pytest.raises(MmfishError, match="Another tab"):
            second.send_action(*arguments)
    second.send_action("delete", 3)
    first.send_action("undo")
    assert sorted(first.snapshot["spans"]) == [(1, 0, 39), (2, 0, 39), (4, 13, 39)]


def test_killed_command_loses_no_action(result):
    command = sys.executable, "-c", "from mmfish.cli.app import main; main()", "review", result
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, "--no-browser"], **options) as process:
        try:
            url = next(filter(None, (re.search(r"(http\S+)#(\S+)", x) for x in process.stdout)))
            action = {"tab": "", "frame": 0, "revision": 0, "action": "merge", "tracks": [3, 4]}
            body, headers = json.dumps(action).encode(), {"X-Token": url[2]}
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(urllib.request.Request(f"{url[1]}api/action", body, headers)).close()
        finally:
            process.kill()
    review(result, serve=False)
    assert read_table(result, ".fish.csv")["track_id"].tolist() == [1, 2, 3]


def test_tables_are_updated_in_the_background(open_tab, result, monkeypatch):
    monkeypatch.setattr(updater, "IDLE_SECONDS", 0.01)
    tab = open_tab(result)
    tab.send_action("delete", 1)
    assert not tab.snapshot["tables"]["isCurrent"]
    with tab.session.updater:
        wait_until(
            lambda: tab.session.updater.written_step or tab.session.updater.problem, "update"
        )
    tab.refresh()
    assert tab.snapshot["tables"] == {"isCurrent": True, "problem": None}
    assert read_table(result, ".fish.csv")["track_id"].tolist() == [2, 3, 4]


def test_update_that_stopped_between_files_is_repeated(open_tab, result, monkeypatch):
    open_tab(result).send_action("split", 1, frame=9)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("mmfish.tracking.stored.write_metadata", lambda *_: 1 / 0)
        review(result, serve=False)
    open_tab(result).send_action("undo")
    review(result, serve=False)
    assert read_table(result, ".fish.csv")["track_id"].tolist() == [1, 2, 3, 4]


def test_files_that_another_program_modified_are_not_lost(open_tab, result):
    read_table(result).query("track_id != 4").to_csv(result, sep=";", index=False)
    export, tab = result.with_suffix(".txt"), open_tab(result)
    tab.send_action("delete", 3)
    export.write_text("proofread")
    with pytest.raises(MmfishError, match=r"tracks\.txt was modified"):
        tab.session.store.update_result()
    export.rename(export.with_name("proofread.txt"))
    tab.session.store.update_result()
    assert read_table(result, ".fish.csv")["track_id"].tolist() == [1, 2]

    read_table(result).query("track_id != 2").to_csv(result, index=False)
    tab.send_action("undo")
    with pytest.raises(MmfishError, match="edited during the review"):
        tab.session.store.update_result()
    assert open_tab(result).snapshot["spans"] == [(1, 0, 39)]


def test_corrections_do_not_apply_to_a_new_result(open_tab, result, tracked_directory):
    open_tab(result).send_action("delete", 1)
    review(result, serve=False)
    arenas = [
        Region("top", "arena", [(0, 0), (320, 160)]),
        Region("bottom", "arena", [(0, 170), (320, 240)]),
    ]
    with pytest.raises(MmfishError, match="corrected"):
        track(None, tracked_directory / "labels.json", result, regions=arenas)
    track(None, tracked_directory / "labels.json", result, regions=arenas, overwrite=True)
    tab = open_tab(result)
    assert not tab.snapshot["isEdited"]
    with pytest.raises(MmfishError, match="different arenas"):
        tab.send_action("swap", *read_table(result).groupby("arena")["track_id"].first().tolist())


def test_format_1_result_is_corrected_beside_its_video(open_tab, tmp_path):
    result = shutil.copytree(FIXTURES / "track_format_1", tmp_path / "moved") / "finished.csv"
    original, tab = read_table(result), open_tab(result)
    assert tab.session.create_page().read_image(29).shape == (256, 384, 3)
    assert len(tab.snapshot["unreviewed"]) == 1  # the two fish touch
    tab.send_action("swap", 1, 2, frame=0)
    review(result, serve=False)
    actual = read_table(result).query("track_id == 2")["snout_x_px"]
    assert actual.tolist() == original.query("track_id == 1")["snout_x_px"].tolist()
    with pytest.raises(MmfishError, match="unfinished"):
        review(result.with_name("killed.csv"), serve=False)
    assert not result.with_name("killed.csv.review").exists()


@pytest.mark.parametrize("name", ["tank.mp4", "frames"])
def test_frames_are_exact_in_any_order(tracked_directory, name, monkeypatch):
    monkeypatch.setattr("mmfish.annotation.frame_cache.MAX_CACHE_BYTES", 2**20)
    cache = FrameCache(open_sequence(tracked_directory / name))
    for index in (0, 1, 5, 39, *range(33, 25, -1), 14, 15, 0):
        assert cache.read_frame(index).pixels.mean() == pytest.approx(5 * index, abs=2)
    with pytest.raises(MmfishError, match="no frame 40"):
        cache.read_frame(40)


def test_photos_are_shown_in_the_orientation_of_the_tracks(tmp_path):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (16, 24, 3), np.uint8))
    for index, orientation in enumerate((6, 1, 8)):
        (exif := Image.Exif())[0x0112] = orientation
        image.save(tmp_path / f"{index}.jpg", exif=exif)
    video = TrackedVideo(tmp_path, ResultMetadata(command="track", width=16, height=24))
    assert all(np.array_equal(video.read_image(0), video.read_image(index)) for index in (1, 2))


def test_result_without_its_video_names_the_option(tmp_path):
    directory = shutil.copytree(FIXTURES / "track_format_1", tmp_path / "moved")
    (directory / "tank.mp4").unlink()
    store = ReviewStore(directory / "finished.csv")
    with pytest.raises(MmfishError, match="--video"):
        TrackedVideo(store.source, store.original.metadata).read_image(0)


@pytest.mark.parametrize("fish_count", [0, 1])
def test_result_of_boxes_without_images_or_times_opens(open_tab, tmp_path, fish_count):
    images = [{"id": i, "file_name": f"{i}.png", "width": 99, "height": 99} for i in range(9)]
    boxes = [{"id": i, "image_id": i, "category_id": 1, "bbox": [i, 5, 30, 10]} for i in range(9)]
    labels = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "cod"}]}
    (tmp_path / "boxes.json").write_text(json.dumps(labels))
    track(None, tmp_path / "boxes.json", result := tmp_path / "tracks.csv")
    read_table(result)[: 9 * fish_count].to_csv(result, index=False)
    tab = open_tab(result)
    assert tab.session.describe_result()["crossings"] == []
    expected = [[1, 0, -1, 15, 10, 0, 5, 30, 5, 30, 15, 0, 15]]  # id, frame, crossing, center, box
    assert tab.snapshot["rows"][:1].tolist() == expected[:fish_count]


def test_no_speed_is_computed_across_a_link_that_no_fish_can_swim(open_tab, result):
    open_tab(result).send_action("swap", 1, 3, frame=5)
    review(result, serve=False)
    assert read_table(result)["speed_px_s"].max() < 200
