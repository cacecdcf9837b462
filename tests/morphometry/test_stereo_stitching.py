import numpy as np
import pandas as pd
import pytest

from mmfish.morphometry.stereo.tracks import SUMMARIZED_COLUMNS, summarize_stereo_tracks

IMAGE_SIZE, FPS = (960, 640), 10


def build_track(track_id, start_s, x, length_mm=200.0, species="cod"):
    """One second of a resting fish of 80 px. Its first length is wrong, as when it emerges."""
    frames = round(start_s * FPS) + np.arange(FPS)
    columns = dict.fromkeys(SUMMARIZED_COLUMNS, 1.0) | {
        "x_px": x,
        "right_x_px": x - 20,
        "head_x_px": x + 40,
        "tail_x_px": x - 40,
        **dict.fromkeys(["y_px", "right_y_px", "head_y_px", "tail_y_px"], 300),
        "length_px": 80,
        "length_mm": [1.5 * length_mm] + [length_mm] * (FPS - 1),
    }
    names = {"image": "clip.mp4", "species": species, "length_kind": "", "flags": ""}
    times = {"frame": frames, "time_s": frames / FPS}
    return pd.DataFrame(columns | names | times | {"track_id": track_id})


def summarize_tracks(*tracks):
    rows = pd.concat(tracks).sort_values("frame", kind="stable", ignore_index=True)
    return summarize_stereo_tracks(rows, IMAGE_SIZE)


def test_occluded_fish_is_measured_once_and_continues_its_most_similar_track():
    fish = summarize_tracks(
        build_track(1, 0, 400),
        build_track(2, 0, 420, length_mm=208),
        build_track(3, 3, 600, length_mm=201),
        build_track(4, 6, 500, length_mm=199),
    )
    assert fish["track_id"].tolist() == [1, 2]
    assert fish["later_track_ids"].tolist() == ["3 4", ""]
    assert fish["length_mm"].tolist() == [200, 208]
    assert fish["last_frame"].tolist() == [69, 9]


@pytest.mark.parametrize(
    ("first_x", "second_options"),
    [
        (400, {"length_mm": 220}),
        (400, {"species": "ling"}),
        (400, {"x": 880}),  # too far
        (400, {"start_s": 6}),  # too late
        (400, {"start_s": 0.2, "x": 420}),  # both are visible at once
        (920, {"x": 800}),  # the first left the image
        (800, {"x": 920}),  # the second entered the image
    ],
)
def test_tracks_of_different_fish_stay_apart(first_x, second_options):
    second = build_track(2, **{"start_s": 3, "x": 600} | second_options)
    assert summarize_tracks(build_track(1, 0, first_x), second)["track_id"].tolist() == [1, 2]


def test_track_without_an_unflagged_row_is_short():
    fish = summarize_tracks(build_track(1, 0, 400).assign(flags="steep"))
    assert fish[["track_id", "flags"]].to_numpy().tolist() == [[1, "short_track"]]


def test_result_without_tracks_has_no_fish():
    assert summarize_tracks(build_track(np.nan, 0, 400).assign(flags="no_match")).empty
