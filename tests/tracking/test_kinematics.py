from dataclasses import replace

import numpy as np
import pytest

from mmfish.morphometry.scale import Scale
from mmfish.structures import Fish
from mmfish.synthetic import Swimmer, render_clip
from mmfish.synthetic.clip import build_keypoint_labels


def get_column(blocks, name):
    return np.concatenate([block.columns[name] for block in blocks])


@pytest.mark.parametrize("steps", [[2], [1, 3, 2]], ids=["steady", "varying frame rate"])
def test_speed_length_and_tail_beat_match_ground_truth(run_tracking, summarize_blocks, steps):
    random = np.random.default_rng(0)
    clip = render_clip((900, 700), count=4, frames=300, fps=60, seed=1)
    indices = np.cumsum(np.resize(steps, 149))
    frames = [build_keypoint_labels(clip.frames[index]) for index in indices]
    for fish in frames:
        fish.keypoints += random.normal(0, 0.7, fish.keypoints.shape)
    summaries = summarize_blocks(
        run_tracking(frames, indices / 60, scale=Scale.from_mm_per_px(0.5))
    )
    summaries.sort(key=lambda item: item["length_px"])
    order = clip.lengths.argsort()
    for name, expected in {
        "length_px": clip.lengths,
        "length_mm": clip.lengths / 2,
        "speed_px_s": clip.speeds,
        "speed_mm_s": clip.speeds / 2,
        "speed_bl_s": clip.speeds / clip.lengths,
        "tail_beat_hz": clip.tail_beats,
    }.items():
        assert [item[name] for item in summaries] == pytest.approx(expected[order], rel=0.03), name


@pytest.mark.parametrize("sign", [1, -1])
def test_turning_and_bend_are_clockwise(run_tracking, sign):
    frames = [
        build_keypoint_labels([Swimmer(200, 200, sign * 3 * t, 80, bend=sign * 60)])
        for t in range(130)
    ]
    blocks = run_tracking(frames)
    assert get_column(blocks, "turn") == pytest.approx(sign * 90)
    tail, middle, head = Swimmer(0, 0, 0, 80, bend=sign * 60).midline[[64, 32, 0]]
    bend = np.angle((head - middle) / (middle - tail), deg=True)
    assert get_column(blocks, "bend") == pytest.approx(bend, abs=3)
    assert np.sign(bend) == sign


def test_a_gliding_fish_has_no_tail_beat(run_tracking, summarize_blocks):
    random, clip = np.random.default_rng(0), render_clip((900, 700), count=3, frames=200, seed=2)
    frames = [
        build_keypoint_labels([replace(item, tail_amplitude=0) for item in fish])
        for fish in clip.frames
    ]
    for fish in frames:
        fish.keypoints += random.normal(0, 0.7, fish.keypoints.shape)
    assert np.isnan([item["tail_beat_hz"] for item in summarize_blocks(run_tracking(frames))]).all()


@pytest.mark.parametrize("speed", [0, 3])
@pytest.mark.parametrize("swapped", [range(3), range(28, 34), range(57, 60)])
@pytest.mark.parametrize("fault", ["ends", "whole"])
def test_heading_is_steady_when_head_and_tail_swap(run_tracking, speed, swapped, fault):
    frames = [build_keypoint_labels([Swimmer(100 + speed * t, 100, 0, 80)]) for t in range(60)]
    heads = [fish.keypoints[0, 0].copy() for fish in frames]
    for t in swapped:
        [points] = frames[t].keypoints
        if fault == "ends":
            points[[0, 5]] = points[[5, 0]]
        else:
            points[:] = points[0] + points[5] - points
    blocks = run_tracking(frames)
    tracked = Fish.concatenate([block.fish for block in blocks])
    assert set(tracked.track_ids) == {1}
    assert np.cos(np.radians(tracked.headings)) == pytest.approx(1)
    assert tracked.keypoints[:, 0] == pytest.approx(np.array(heads))
    assert np.flatnonzero(get_column(blocks, "flipped")).tolist() == list(swapped)


def test_lasting_reversal_of_stationary_fish_is_kept(run_tracking):
    frames = [
        build_keypoint_labels([Swimmer(100, 100, 10 if t < 45 else 190, 80)]) for t in range(90)
    ]
    assert get_column(run_tracking(frames), "angle") == pytest.approx([10] * 45 + [190] * 45)


@pytest.mark.parametrize("kind", ["point", "box"])
def test_fish_without_head_keeps_last_motion_direction(run_tracking, kind):
    random, frames = np.random.default_rng(0), []
    for t in range(130):
        x, y = np.array([500 - 6 * min(t, 20), 100]) + random.normal(0, 0.3, 2)
        box = Fish.create(np.empty((1, 0, 2)), rotated_boxes=[x, y, 60, 12, random.normal(0, 2)])
        frames.append(box if kind == "box" else Fish.create([[[x, y]]]))
    assert get_column(run_tracking(frames, size=(640, 480)), "angle") == pytest.approx(180, abs=20)


def test_length_is_median_of_unflagged_frames(run_tracking, summarize_blocks):
    def build_frame(t):
        fish = Swimmer(-5 + 2 * t, 100, 0, 80 if t >= 80 else 70, bend=90 * (20 <= t < 50))
        return build_keypoint_labels([fish, replace(fish, y=112)][: 1 + (50 <= t < 80)])

    first, second = summarize_blocks(
        run_tracking([build_frame(t) for t in range(100)], size=(400, 200))
    )
    assert first["length_px"] == pytest.approx(80, rel=0.001)
    assert (first["length_frames"], second["length_frames"]) == (20, 0)


def test_group_statistics(run_tracking, write_tables):
    school = [Swimmer(100, 100, 0, 50), Swimmer(100, 200, 0, 50), Swimmer(100, 500, 180, 50)]
    [block] = run_tracking([build_keypoint_labels(school), build_keypoint_labels([])])
    full, empty = write_tables([block])["group"].to_dict("records")
    assert empty["count"] == 0 and np.isnan(empty["polarisation"])
    assert (full["count"], full["polarisation"]) == pytest.approx((3, 1 / 3), abs=1e-4)
    assert full["nearest_neighbour_px"] == pytest.approx(500 / 3, abs=1e-3)
    assert full["nearest_neighbour_bl"] == pytest.approx(10 / 3, abs=1e-4)


@pytest.mark.parametrize("fault", ["ends", "whole"])
@pytest.mark.parametrize(
    ("start", "stop", "speed"),
    [(60, 80, 3), (60, 80, 1), (50, 140, 3), (40, 130, 0.5), (0, 90, 2), (110, 200, 2), (0, 20, 2)],
)
def test_long_swap_is_corrected_by_motion_and_flagged(run_tracking, start, stop, speed, fault):
    frames = [build_keypoint_labels([Swimmer(100 + speed * t, 100, 0, 80)]) for t in range(200)]
    expected = Fish.concatenate(frames).keypoints
    for fish in frames[start:stop]:
        [points] = fish.keypoints
        if fault == "ends":
            points[[0, 5]] = points[[5, 0]]
        else:
            points[:] = points[0] + points[5] - points
    blocks = run_tracking(frames)
    tracked = Fish.concatenate([block.fish for block in blocks])
    assert set(tracked.track_ids) == {1}
    assert np.cos(np.radians(tracked.headings)) == pytest.approx(1)
    assert tracked.keypoints == pytest.approx(expected)
    assert np.flatnonzero(get_column(blocks, "flipped")).tolist() == list(range(start, stop))


@pytest.mark.parametrize("motion", ["drifts backward", "backs up", "turns in one frame"])
def test_true_backward_motion_and_turns_are_not_flipped(run_tracking, motion):
    t = np.arange(150)
    x = 500 - 2 * t if motion == "drifts backward" else 500 - 2 * np.abs(t - 75)
    headings = np.where((t > 75) & (motion == "turns in one frame"), 180, 0)
    blocks = run_tracking([build_keypoint_labels([Swimmer(x[i], 100, headings[i], 80)]) for i in t])
    assert not get_column(blocks, "flipped").any()
    assert np.cos(np.radians(get_column(blocks, "angle") - headings)) == pytest.approx(1)


def test_box_that_never_moves_has_no_heading(run_tracking):
    box = Fish.create(np.empty((1, 0, 2)), rotated_boxes=[100, 100, 60, 12, 20])
    blocks = run_tracking([box] * 30)
    assert np.isnan(get_column(blocks, "angle")).all()
    assert get_column(blocks, "head_unknown").all()


def build_beating_fish(frequency, frame_count, beating_frames=None):
    """Return the fish of each frame at 30 frames per second."""
    swimmers = [
        Swimmer(100 + 2 * t, 100, 0, 80, tail_amplitude=25, phase=frequency * t / 30)
        for t in range(frame_count)
    ]
    for t in range(beating_frames or frame_count, frame_count):
        swimmers[t] = replace(swimmers[t], tail_amplitude=0)
    return [build_keypoint_labels([swimmer]) for swimmer in swimmers]


@pytest.mark.parametrize(
    ("frequency", "expected"), [(2, 2), (6, 6), (11, 11), (19, None), (22, None), (27, None)]
)
def test_aliased_tail_beat_is_withheld(run_tracking, summarize_blocks, frequency, expected):
    [summary] = summarize_blocks(run_tracking(build_beating_fish(frequency, 120)))
    assert summary["tail_beat_hz"] == pytest.approx(expected or np.nan, rel=0.02, nan_ok=True)
    assert summary["flags"] == ("" if expected else "aliased_beat")
    assert summary["length_frames"] > 0


def test_tail_beat_of_few_rows_is_not_reported(run_tracking, write_tables):
    tables = write_tables(run_tracking(build_beating_fish(3, 900, beating_frames=60)))
    assert 0 < tables["rows"]["tail_beat_hz"].count() < 150
    assert tables["fish"]["tail_beat_hz"].isna().all()


@pytest.mark.parametrize("fps", [30, 120])
@pytest.mark.parametrize("peak_speed", [800, 2000])
def test_smoothing_keeps_the_peak_of_a_startle(run_tracking, fps, peak_speed):
    random, times = np.random.default_rng(0), np.arange(2 * fps) / fps
    speeds = 80 + np.where(times >= 1, (peak_speed - 80) * np.exp((1 - times) / 0.1), 0)
    frames = [build_keypoint_labels([Swimmer(100 + x, 100, 0, 80)]) for x in speeds.cumsum() / fps]
    for fish in frames:
        fish.keypoints += random.normal(0, 0.5, fish.keypoints.shape)
    blocks = run_tracking(frames, times, count=1)
    actual = get_column(blocks, "speed_px")
    assert actual.max() == pytest.approx(peak_speed, rel=0.1)
    assert actual[fps // 10 : int(0.85 * fps)] == pytest.approx(80, abs=6)


@pytest.mark.parametrize("offset", [12j, -6], ids=["misplaced", "repeated frame"])
def test_position_outlier_is_smoothed_and_is_no_startle(run_tracking, offset):
    centers = 100 + 100j + 6 * np.arange(60) + offset * (np.arange(60) == 30)
    frames = [build_keypoint_labels([Swimmer(z.real, z.imag, 0, 80)]) for z in centers]
    assert get_column(run_tracking(frames), "speed_px") == pytest.approx(180, rel=0.12)


def test_low_score_detection_in_a_tight_bend_is_not_interpolated(run_tracking):
    swimmers = [Swimmer(300 + 2 * t, 200, 0, 80) for t in range(30)]
    swimmers += [Swimmer(360, 200, 80, 80, bend=200)]
    swimmers += [Swimmer(360 - 150 * (1 - 0.6**t) - 2 * t, 200, 180, 80) for t in range(1, 30)]
    frames = [build_keypoint_labels([swimmer]) for swimmer in swimmers]
    for t, fish in enumerate(frames):
        fish.scores[:] = 0.4 if t == 30 else 0.9
    blocks = run_tracking(frames)
    assert not get_column(blocks, "interpolated").any()
    assert get_column(blocks, "speed_px").max() == pytest.approx(62 * 30, rel=0.1)
