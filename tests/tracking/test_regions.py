"""Arenas, ignored regions, zones, counting lines, abundance and behavior, from labeled fish."""

import json

import numpy as np
import pandas as pd
import pytest

import mmfish

FPS, LENGTH = 20, 40
GATE = {"name": "gate", "type": "line", "points": [[400, 0], [400, 600]]}


def track_boxes(path, out=None, **options):
    return mmfish.track(None, path, out, fps=FPS, appearance=False, **options)


def interpolate_path(*points, step=8):
    """Return the positions of a fish that swims through complex `points` at `step` px a frame."""
    distances = np.append(0, np.abs(np.diff(points)).cumsum())
    return np.interp(np.arange(0, distances[-1] + 1, step), distances, np.array(points, complex))


def build_circle(name, center, radius, **fields):
    points = center + radius * np.exp(2j * np.pi * np.arange(32) / 32)
    return {"name": name, "type": "arena", "points": np.c_[points.real, points.imag], **fields}


def test_ids_stay_in_their_wells_through_dropouts(write_boxes):
    random, times = np.random.default_rng(0), np.arange(110)[:, None]
    wells = (70 + 100 * np.arange(6) + 1j * (70 + 100 * np.arange(4))[:, None]).ravel()
    angles = random.uniform(0, 7, 24) + times * random.uniform(-0.2, 0.2, 24)
    centers = wells + 38 * np.exp(1j * angles)
    dropout_starts = random.integers(25, 40, 24)
    centers[(times >= dropout_starts) & (times < dropout_starts + 2 * FPS)] = np.nan
    arenas = [build_circle(f"w{i}", well, 48) for i, well in enumerate(wells)]
    result = track_boxes(write_boxes(centers), regions=arenas)
    rows = result.to_dataframe()
    nearest = np.abs((rows["x_px"] + 1j * rows["y_px"]).to_numpy()[:, None] - wells).argmin(axis=1)
    assert rows["arena"].tolist() == [f"w{index}" for index in nearest]
    assert rows.groupby("track_id")["arena"].nunique().tolist() == [1] * 24
    assert len(rows) == np.isfinite(centers).sum()
    assert rows["wall_distance_px"].to_numpy() == pytest.approx(10, abs=0.3)


def test_each_arena_has_its_count_and_scale_and_other_fish_are_removed(write_boxes):
    times = np.arange(40)[:, None]
    # Two in the left arena, one in the right, one in its ignored corner, and one outside both.
    centers = np.array([50 + 100j, 50 + 200j, 450 + 100j, 450 + 250j, 50 + 500j]) + 2 * times
    regions = [
        {"name": "left", "type": "arena", "points": [[10, 10], [310, 300]], "width_mm": 150},
        {"name": "right", "type": "arena", "points": [[400, 10], [700, 300]], "count": 1},
        {"name": "clock", "type": "ignore", "points": [[400, 220], [700, 300]]},
    ]
    path = write_boxes(centers)
    result = track_boxes(path, regions=regions, count=2, mm_per_px=2)
    tracks = result.to_dataframe("fish")
    assert tracks["arena"].tolist() == ["left", "left", "right"]
    assert tracks["length_mm"].tolist() == pytest.approx([20, 20, 80])
    assert tracks["speed_mm_s"].tolist() == pytest.approx([20, 20, 80])
    assert (result.metadata.count, result.problems) == (3, [])
    assert result.to_dataframe()["wall_distance_mm"][:3].tolist() == pytest.approx([20, 20, 100])
    [problem] = track_boxes(path, regions=regions, count=1).problems
    assert "arena 'left' is 1" in problem


HOVER = np.r_[interpolate_path(300, 390), 400 + 8 * np.sin(np.arange(60))]
PASSAGES = {
    "to the right": (interpolate_path(300, 500 + 20j), [1]),
    "to the left": (interpolate_path(500, 300 + 20j), [-1]),
    "turns after the line": (interpolate_path(300, 460, 300 + 10j), [1, -1]),
    "turns on the line": (interpolate_path(300, 410, 300 + 10j), []),
    "hovers": (np.r_[HOVER, interpolate_path(410, 500)], [1]),
    "hovers and returns": (np.r_[HOVER, interpolate_path(390, 300)], []),
    "ends on the line": (interpolate_path(304, 408), [1]),
    "passes its end": (interpolate_path(300 + 250j, 500 + 250j), []),
    "through a vertex": (interpolate_path(304 - 100j, 504 - 100j), [1]),
}


@pytest.mark.parametrize(("path", "directions"), PASSAGES.values(), ids=PASSAGES)
def test_crossings_of_one_fish(write_boxes, path, directions):
    line = GATE | {"points": [[400, 0], [400, 200], [400, 500]]}
    result = track_boxes(write_boxes(path[:, None] + 300j), regions=[line], keep_ids=True)
    assert result.to_dataframe("crossings")["direction"].tolist() == directions
    assert result.to_dataframe("lines")["net"].tolist() == [sum(directions), 0, 0]


def test_net_count_of_random_walks_depends_only_on_their_ends(write_boxes):
    random = np.random.default_rng(1)
    centers = 400 + 300j + (random.normal(0, 6, (120, 12, 2)) @ [1, 1j]).cumsum(axis=0)
    path = write_boxes(centers)
    crossings = track_boxes(path, regions=[GATE], keep_ids=True).to_dataframe("crossings")
    net = crossings.groupby("track_id")["direction"].sum().reindex(range(1, 13), fill_value=0)
    assert net.tolist() == np.diff((centers[[0, -1]].real > 400).astype(int), axis=0)[0].tolist()
    assert 0 < len(crossings) < np.count_nonzero(np.diff(centers.real > 400, axis=0)) / 2


def test_command_counts_by_the_majority_species_of_each_track(run_mmfish, write_boxes, tmp_path):
    times = np.arange(60)[:, None]
    centers = np.array([204 + 100j, 604 + 300j, 124 + 500j]) + np.array([8, -8, 8]) * times
    centers[:20, 2] = centers[50:, 0] = np.nan
    categories = np.tile([0, 1, 0], (60, 1))
    categories[22:28, 1] = 0  # misclassified on the line
    (regions := tmp_path / "regions.json").write_text(json.dumps([GATE]))
    command = "track", write_boxes(centers, categories), "--fps", FPS, "--out", tmp_path / "t.csv"
    assert run_mmfish(*command, "--regions", regions)[0] == 0
    crossings = pd.read_csv(tmp_path / "t.csv.crossings.csv").sort_values("track_id")
    assert crossings.iloc[:, :5].to_numpy().tolist() == [
        ["gate", 1, "cod", 1.25, 1],
        ["gate", 2, "'=ling", 1.3, -1],
        ["gate", 3, "cod", 1.75, 1],
    ]
    counts = pd.read_csv(tmp_path / "t.csv.counts.csv").fillna(-1)
    assert counts[["species", "max_n", "max_n_time_s", "mean_count"]].to_numpy().tolist() == [
        ["cod", 2, 1, 1.5],
        ["'=ling", 1, 0, 1],
        ["absent", 0, -1, 0],
    ]
    assert run_mmfish(*command, "--start", 2.5, "--end", 2.9)[0] == 0
    counts = pd.read_csv(tmp_path / "t.csv.counts.csv")
    assert counts.loc[0, ["max_n", "max_n_time_s", "mean_count", "frames"]].tolist() == [
        1,
        2.5,
        1,
        8,
    ]
    assert not (tmp_path / "t.csv.crossings.csv").exists()
    code, _, errors = run_mmfish(*command, "--start", 9)
    assert (code, "2.95 s" in errors) == (1, True)


@pytest.mark.parametrize("hidden_frames", [range(15, 45), range(40), range(20, 60)])
def test_fish_that_crosses_behind_another_is_counted(write_boxes, hidden_frames):
    centers = np.array([20 + 300j, 26 + 304j]) + 760 / 59 * np.arange(60)[:, None]
    centers[hidden_frames, 1] = np.nan
    result = track_boxes(write_boxes(centers, [0, 1]), regions=[GATE])
    assert result.to_dataframe("lines")["net"].tolist() == [1, 1, 0]
    rows = result.to_dataframe().query("species == '=ling'")
    assert rows.loc[rows["flags"].str.contains("occluded"), "frame"].tolist() == [*hidden_frames]
    assert rows["speed_px_s"].max() == pytest.approx(760 / 59 * FPS, rel=0.01)


def test_long_passage_keeps_one_id_for_each_fish_through_dropouts(write_boxes):
    random, times = np.random.default_rng(3), np.arange(700)[:, None]
    speeds, signs = random.uniform(6, 40, 30), random.choice([1, 1, -1], 30)
    x = 400 + signs * (speeds * (times - 19 * np.arange(30)) - 390)
    centers = np.where(np.abs(x - 400) < 395, x + 1j * (50 + 100 * (np.arange(30) % 6)), np.nan)
    centers[(np.abs(x - 400) < 100) & (np.arange(30) % 3 == 0)] = np.nan
    result = track_boxes(write_boxes(centers, np.arange(30) % 2), regions=[GATE])
    assert result.tracks == 30
    crossings = result.to_dataframe("crossings").sort_values("track_id")
    assert crossings["direction"].tolist() == signs.tolist()
    assert crossings["species"].tolist() == ["cod", "=ling"] * 15


def test_zone_times_are_within_one_frame_an_entry(write_boxes):
    random, times = np.random.default_rng(2), np.arange(300) / FPS
    noise = random.normal(0, 0.5, (300, 2, 2)) @ [1, 1j]
    centers = np.c_[400 - 200 * np.cos(2 * np.pi * times / 5) + 100j, np.full(300, 500 + 300j)]
    zones = [
        {"name": "right", "type": "zone", "points": [[500, 0], [800, 600]]},
        {"name": "corners", "type": "zone", "points": [[0, 0], [50, 50]]},
        {"name": "corners", "type": "zone", "points": [[0, 550], [50, 600]]},
    ]
    table = track_boxes(write_boxes(centers + noise), regions=zones).to_dataframe("zones")
    right, corners, on_edge, _ = table.to_dict("records")
    assert (right["entries"], right["tracked_s"], on_edge["entries"]) == (3, 15, 1)
    assert right["time_inside_s"] == pytest.approx(5, abs=3 / FPS)
    assert right["latency_s"] == pytest.approx(5 / 3, abs=1 / FPS)
    assert (corners["time_inside_s"], corners["entries"]) == (0, 0) and np.isnan(
        corners["latency_s"]
    )


def test_behavior_bins_hold_distance_freezing_and_bursts(write_boxes):
    # Pixels a frame: swims 2 s, freezes 3 s, swims, pauses 0.7 s, bursts twice.
    steps = np.repeat([2, 0, 2, 0, 2, 20, 2, 20, 2], [40, 60, 20, 14, 26, 5, 15, 5, 15])
    centers = 60 + 100j + steps.cumsum() - steps
    arena = {"name": "tank", "type": "arena", "points": [[1, 70], [799, 599]]}
    result = track_boxes(
        write_boxes(centers[:, None]), regions=[arena], bin_seconds=2.5, mm_per_px=0.5
    )
    bins = result.to_dataframe("behavior")
    assert bins["bin_start_s"].tolist() == [0, 2.5, 5, 7.5]
    assert bins["tracked_s"].tolist() == [2.5] * 4
    assert bins["distance_px"].tolist() == pytest.approx(
        steps.reshape(4, -1).sum(axis=1), rel=0.04, abs=2
    )
    assert bins["freezing_s"].tolist() == pytest.approx([0.5, 2.5, 0, 0], abs=0.11)
    assert bins["bursts"].tolist() == [0, 0, 0, 2]
    assert bins["max_speed_bl_s"].iloc[-1] == pytest.approx(10)
    assert bins["wall_distance_mm"].tolist() == pytest.approx([15] * 4)


def test_upright_boxes_head_in_the_direction_of_motion(write_boxes):
    rows = track_boxes(
        write_boxes(interpolate_path(100 + 100j, 300 + 300j)[:, None])
    ).to_dataframe()
    assert rows["angle_deg"].to_numpy() == pytest.approx(45, abs=0.1)
    assert rows["length_px"].to_numpy() == pytest.approx(LENGTH)


def test_regions_outside_the_frames_are_refused(write_boxes, tmp_path):
    zone = {"name": "far", "type": "zone", "points": [[900, 0], [990, 90]]}
    with pytest.raises(mmfish.MmfishError, match="'far' is outside the frames of 800x600"):
        track_boxes(write_boxes([[100 + 100j]]), tmp_path / "t.csv", regions=[zone])
    assert not list(tmp_path.glob("t.*"))
