"""Reading a result back, and rewriting it with corrected identities."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mmfish
from mmfish.synthetic import render_clip
from mmfish.tracking.stored import read_tracks, rewrite_tracks
from mmfish.tracking.writers.tables import read_track_table

GATE = {"name": "gate", "type": "line", "points": [[400, 0], [400, 600]]}


def read_tables(result):
    return {name: read_track_table(path) for name, path in result.tables.items()}


def assert_tables_equal(actual, expected):
    for name, table in expected.items():
        pd.testing.assert_frame_equal(actual[name], table, rtol=0.01, atol=0.05, obj=name)


@pytest.fixture
def swapped_result(write_boxes, tmp_path):
    """Two fish whose ids are exchanged from frame 30 on, as are those of a doubtful link."""
    centers = np.array([204 + 100j, 684 + 140j]) + np.array([8, -8]) * np.arange(60)[:, None]
    centers[10:13, 0] = np.nan
    options = {"fps": 20, "keep_ids": True, "regions": [GATE], "mm_per_px": 2}
    outputs = [tmp_path / "right.csv", tmp_path / "right.txt"]
    expected = mmfish.track(None, write_boxes(centers), outputs, **options)
    centers[30:] = centers[30:, ::-1]
    outputs = [tmp_path / "t.txt", tmp_path / "t.json"]
    return mmfish.track(None, write_boxes(centers), outputs, **options), expected


def test_corrected_ids_give_the_files_of_a_correct_run(swapped_result, tmp_path):
    result, expected = swapped_result
    stored = read_tracks(tmp_path / "t.json")
    rows = stored.rows.copy()
    rows.loc[rows["frame"] >= 30, "track_id"] = 3 - rows["track_id"]
    assert len(result.to_dataframe("crossings").query("track_id == 1")) == 2
    for _ in range(2):
        rewrite_tracks(stored, rows)
        assert_tables_equal(read_tables(result), read_tables(expected))
    assert (tmp_path / "t.txt").read_text() == (tmp_path / "right.txt").read_text()
    assert [item["track_id"] for item in json.loads((tmp_path / "t.json").read_text())] == [
        1,
        2,
    ] * 60


def test_nothing_is_measured_across_a_doubtful_link(swapped_result, tmp_path):
    result, _ = swapped_result
    stored = read_tracks(tmp_path / "t.txt")
    assert stored.rows["speed_px_s"].max() > 500
    confidences = np.where(stored.rows["frame"] == 30, 0.5, np.nan)
    rewrite_tracks(stored, stored.rows.assign(link_confidence=confidences))
    rows, tracks = result.to_dataframe(), result.to_dataframe("fish")
    assert rows["speed_px_s"].to_numpy() == pytest.approx(160)
    assert rows.loc[rows["flags"] == "doubtful_link", "frame"].tolist() == [30, 30]
    assert tracks[["doubtful_links", "distance_px"]].to_numpy().tolist() == [[1, 480]] * 2


def test_invalid_correction_and_edited_table_change_nothing(swapped_result, tmp_path):
    stored = read_tracks(tmp_path / "t.txt")
    with (tmp_path / "t.txt.fish.csv").open("a") as file:
        file.write("my note")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(mmfish.MmfishError, match="track 1 is twice in frame 0"):
        rewrite_tracks(stored, stored.rows.assign(track_id=1))
    with pytest.raises(mmfish.MmfishError, match=r"fish\.csv was modified"):
        rewrite_tracks(stored, stored.rows)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_resaved_rows_are_analyzed_again_without_their_source(write_coco, shape, tmp_path):
    keypoints = [
        fish.keypoints.round(2) for fish in render_clip((800, 600), count=3, seed=3).points()
    ]
    labels, options = write_coco(keypoints, shape.skeleton.names), {"regions": [GATE], "start": 0.5}
    expected = mmfish.track(
        None, labels, tmp_path / "direct.csv", fps=30, mm_per_px=2, count=3, **options
    )
    mmfish.track(None, labels, tmp_path / "t.csv", fps=30, mm_per_px=2)
    labels.unlink()
    table = pd.read_csv(tmp_path / "t.csv").rename(columns=str.upper)
    table.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    result = mmfish.track(None, tmp_path / "t.csv", tmp_path / "new.csv", keep_ids=True, **options)
    actual, tables = read_tables(result), read_tables(expected)
    del actual["rows"]["link_confidence"], tables["rows"]["link_confidence"]  # from other frames
    assert_tables_equal(actual, tables)


def test_result_of_format_1_is_rewritten_whole(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "track_format_1", tmp_path / "old")
    path = tmp_path / "old" / "finished.csv"
    expected, stored = read_track_table(path), read_tracks(path)
    rewrite_tracks(stored, stored.rows)
    actual = read_track_table(path)
    stored_columns = [*expected.columns[:6], *expected.columns[20:]]
    assert actual[stored_columns].equals(expected[stored_columns])
    # Format 1 has no shape model, so the midlines are fitted again.
    assert actual["length_px"].to_numpy() == pytest.approx(expected["length_px"], rel=0.02)
    assert actual["x_px"].to_numpy() == pytest.approx(expected["x_px"], abs=1)
    assert pd.read_csv(f"{path}.counts.csv")["max_n"].tolist() == [2]
