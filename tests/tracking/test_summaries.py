import numpy as np
import pandas as pd
import pytest

from mmfish.morphometry.scale import Scale
from mmfish.synthetic import render_clip
from mmfish.synthetic.clip import build_keypoint_labels
from mmfish.tracking.summaries import summarize_frames, summarize_tracks


@pytest.fixture(scope="module")
def tables(run_tracking, write_tables):
    """A run with a varying frame rate, interpolated rows, and a gap that is too long for that."""
    clip = render_clip((900, 700), count=4, frames=400, fps=60, seed=1)
    indices = np.cumsum(np.resize([1, 3, 2], 199))
    frames = [build_keypoint_labels(clip.frames[index]) for index in indices]
    for position in [*range(20, 25), *range(80, 125)]:
        frames[position] = frames[position][1:]
    return write_tables(
        run_tracking(frames, indices / 60, count=4, scale=Scale.from_mm_per_px(0.5))
    )


def test_shuffled_rows_give_the_streamed_track_table(tables):
    actual = summarize_tracks(tables["rows"].sample(frac=1, random_state=0))
    assert actual["frames"].min() == 149
    pd.testing.assert_frame_equal(actual, tables["fish"], check_dtype=False, rtol=0, atol=6e-4)


def test_rows_give_the_streamed_group_table(tables):
    actual = summarize_frames(tables["rows"])
    expected = tables["group"][actual.columns]
    pd.testing.assert_frame_equal(actual, expected, rtol=0.01, atol=1e-4)


def test_corrected_rows_change_the_summary():
    flags = ["", "aliased_beat", "Dead", "cut", None]
    rows = pd.DataFrame({"track_id": 3, "frame": range(5), "length_px": [60, 61, 9, 9, 62]})
    rows = rows.assign(flags=pd.Categorical(flags), species=["cod", *["ling"] * 4])
    [summary] = summarize_tracks(rows).to_dict("records")
    assert (summary["length_px"], summary["length_frames"], summary["species"]) == (61, 3, "ling")
    assert summarize_tracks(rows.assign(flags="bent"))["flags"].tolist() == ["no_whole_frame"]


def test_speed_in_body_lengths_follows_an_edited_length():
    rows = pd.DataFrame({"track_id": 1, "frame": range(5), "length_px": 60.0})
    rows = rows.assign(speed_px_frame=3.0, speed_bl_frame=3 / 48)
    assert summarize_tracks(rows, is_edited=True)["speed_bl_frame"].item() == pytest.approx(3 / 60)


def test_distance_counts_dropped_frames_but_not_gaps():
    frames, times = [0, 1, 2, 3, 200, 201], [0, 0.1, 2.1, 2.2, 30, 30.1]
    rows = pd.DataFrame({"track_id": 1, "frame": frames, "time_s": times, "speed_px_s": 10.0})
    assert summarize_tracks(rows)["distance_px"].item() == pytest.approx(10 * 2.5)


@pytest.mark.parametrize(("beat_rows", "expected"), [(1, np.nan), (14, np.nan), (15, 1.5)])
def test_tail_beat_needs_minimum_fraction_of_rows(beat_rows, expected):
    beats = np.where(np.arange(100) < beat_rows, 1.5, np.nan)
    rows = pd.DataFrame({"track_id": 1, "frame": range(100), "tail_beat_hz": beats})
    assert summarize_tracks(rows)["tail_beat_hz"].item() == pytest.approx(expected, nan_ok=True)


def test_empty_table_has_no_summaries(tables):
    assert list(summarize_tracks(tables["rows"][:0])) == list(tables["fish"])
    assert summarize_frames(tables["rows"][:0]).empty
