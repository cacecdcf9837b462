import cv2
import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.geometry.tracing import trace_mask
from mmfish.morphometry.landmarks import read_distances
from mmfish.morphometry.measurer import FishMeasurer
from mmfish.morphometry.scale import Scale
from mmfish.shape import fit_shape_model
from mmfish.structures import Fish
from mmfish.synthetic import Scene, Swimmer, render_scene

SIZE = 900, 700
SINGLE_FISH = Swimmer(250, 150, 10, 300)
CASES = {
    "alone": ([SINGLE_FISH, Swimmer(600, 500, 200, 250)], [[], []]),
    "cut": ([SINGLE_FISH, Swimmer(800, 500, 0, 300)], [[], ["cut"]]),
    "bent": ([SINGLE_FISH, Swimmer(600, 500, 0, 250, bend=70)], [[], ["bent"]]),
    "crossing": ([SINGLE_FISH, Swimmer(260, 190, 80, 280)], [["touching"], ["touching"]]),
}


def create_outlined_fish(outlines):
    return Fish.create(np.empty((len(outlines), 0, 2)), outlines=[[part] for part in outlines])


def create_keypoint_measurer(view="side", **options):
    fish = render_scene((2000, 2000), view, count=40, bend=0.3).fish
    return FishMeasurer(
        shape=fit_shape_model(fish.keypoints, Scene([], view=view).skeleton), **options
    )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("by_keypoints", [False, True])
def test_cut_bent_and_touching_fish_are_flagged(case, by_keypoints):
    swimmers, expected = CASES[case]
    measurer = create_keypoint_measurer() if by_keypoints else FishMeasurer()
    measurements = measurer.measure_fish(Scene(swimmers, SIZE).fish, SIZE)
    assert [
        [flag for flag in measurement.flags if flag != "hidden_point"]
        for measurement in measurements
    ] == expected


@pytest.mark.parametrize(
    "other",
    [Swimmer(400, 400, 80, 280), Swimmer(400, 420, 180, 300), Swimmer(680, 350, 0, 280)],
    ids=["across", "alongside", "nose to tail"],
)
def test_blob_of_two_fish_is_flagged_touching(other):
    [outline] = trace_mask(Scene([Swimmer(400, 350, 0, 300), other], SIZE).instances >= 0)
    assert "touching" in FishMeasurer().measure_fish(create_outlined_fish([outline]), SIZE)[0].flags


@pytest.mark.parametrize("view", ["side", "top"])
def test_single_fish_is_not_flagged_touching(view):
    scene = render_scene((2500, 2500), view, 25, (120, 250), apart=True)
    assert not any(
        "touching" in measurement.flags
        for measurement in FishMeasurer().measure_fish(scene.fish, scene.size)
    )


def test_multi_polygon_label_is_flagged():
    fish = Scene([SINGLE_FISH], SIZE).fish
    fish.outlines[0].append(np.array([[500.0, 100], [540, 100], [540, 140]]))
    assert FishMeasurer().measure_fish(fish, SIZE)[0].flags == ["in_parts"]


def test_random_blobs_have_finite_sizes():
    rng = np.random.default_rng(0)
    outlines = trace_mask(cv2.GaussianBlur(rng.normal(size=(200, 200)), (0, 0), 2) > 0.05)
    measurements = FishMeasurer().measure_fish(create_outlined_fish(outlines), (200, 200))
    assert len(measurements) > 20
    assert np.isfinite([list(measurement.pixels.values()) for measurement in measurements]).all()


def test_millimeters_require_scale():
    fish = Scene([SINGLE_FISH], SIZE).fish
    assert FishMeasurer().measure_fish(fish, SIZE)[0].millimeters is None
    [measurement] = FishMeasurer().measure_fish(fish, SIZE, Scale.from_mm_per_px(0.5))
    assert measurement.millimeters["length"] == pytest.approx(measurement.pixels["length"] / 2)
    assert measurement.millimeters["area"] == pytest.approx(fish.areas[0] / 4, rel=1e-4)


def test_keypoint_midline_gives_arc_length_of_bent_fish():
    fish = Scene([Swimmer(450, 350, 120, 300, bend=90)], SIZE, "top").fish
    [measurement] = create_keypoint_measurer("top").measure_fish(fish, SIZE)
    assert measurement.pixels["length"] < 270
    assert measurement.pixels["midline"] == pytest.approx(300, rel=0.02)


def test_named_distances_are_read_and_measured(tmp_path):
    scene = Scene([SINGLE_FISH], SIZE)
    names, skeleton = scene.skeleton.names, scene.skeleton
    path = tmp_path / "distances.csv"
    head, tail = names[skeleton.head], names[skeleton.tail]
    path.write_text(
        f"Name;From;To;Via\nFork length;{head.upper()};{tail}\n\nlap;{head};{head};{tail}\n"
    )
    measurer = create_keypoint_measurer(distances=read_distances(path, skeleton))
    [measurement] = measurer.measure_fish(scene.fish, SIZE, Scale.from_mm_per_px(2))
    assert [measurement.millimeters["fork_length"], measurement.pixels["lap"]] == pytest.approx(
        [600, 600]
    )

    path.write_text(f"name,from,to\nbarbel,{head},whisker\n")
    with pytest.raises(MmfishError, match=r"distances\.csv.*whisker"):
        read_distances(path, skeleton)


def test_missing_keypoint_does_not_change_length():
    scene = Scene([SINGLE_FISH], SIZE)
    fish = scene.fish
    unused_index = min(set(range(len(scene.skeleton))) - {scene.skeleton.head, scene.skeleton.tail})
    fish.keypoints[0, unused_index], fish.visibility[0, unused_index] = np.nan, 0
    [measurement] = create_keypoint_measurer().measure_fish(fish, SIZE)
    assert (measurement.pixels["length"], measurement.flags) == (pytest.approx(300), [])


def test_keypoint_hidden_at_origin_does_not_change_sizes():
    scene = Scene([SINGLE_FISH], SIZE)
    keypoints, visibility = scene.fish.keypoints.copy(), scene.fish.visibility.copy()
    unused_index = min(set(range(len(scene.skeleton))) - {scene.skeleton.head, scene.skeleton.tail})
    keypoints[0, unused_index], visibility[0, unused_index] = 0, 0
    fish = Fish.create(keypoints, visibility=visibility)
    [measurement] = create_keypoint_measurer().measure_fish(fish, SIZE)
    assert measurement.pixels["midline"] == pytest.approx(300, rel=0.005)
    assert measurement.flags == []


def create_finned_outline(fin_length):
    """A 300 px catfish from above, with broad pectoral and pelvic fins at right angles."""
    x = [0, 6, 30, 55, 55, 82, 82, 130, 130, 148, 148, 240, 300]
    y = [6, 16, 25, 27, 27 + fin_length, 20 + fin_length, 26, 22, 42, 38, 20, 9, 12]
    upper_side = np.column_stack([x, y])
    return np.vstack([upper_side, upper_side[::-1] * [1, -1]]) + np.array([300.0, 350.0])


@pytest.mark.parametrize("fin_length", [45, 55])
def test_labeled_instance_with_spread_fins_is_not_flagged(fin_length):
    fish = create_outlined_fish([create_finned_outline(fin_length)])
    assert FishMeasurer().measure_fish(fish, SIZE)[0].flags == [
        "touching"
    ]  # as a blob, it is ambiguous
    assert FishMeasurer().measure_fish(fish, SIZE, are_instances=True)[0].flags == []


def test_overlapping_labeled_instances_are_flagged():
    outline = create_finned_outline(45)
    measurements = FishMeasurer().measure_fish(
        create_outlined_fish([outline, np.add(outline, [20, 70])]), SIZE, are_instances=True
    )
    assert [measurement.flags for measurement in measurements] == [["touching"]] * 2


@pytest.mark.parametrize("other", [Swimmer(400, 400, 80, 280), Swimmer(680, 350, 0, 280)])
def test_one_polygon_around_two_fish_is_flagged_even_as_instance(other):
    outlines = trace_mask(Scene([Swimmer(400, 350, 0, 300), other], SIZE, "top").instances >= 0)
    [measurement] = FishMeasurer().measure_fish(
        create_outlined_fish(outlines), SIZE, are_instances=True
    )
    assert "touching" in measurement.flags


def test_length_follows_the_midline_until_the_fish_is_curled():
    swimmers = [Swimmer(200 + 250 * row, 300, 90, 250, bend=50 * row) for row in range(3)]
    fish = Scene(swimmers, SIZE, "side").fish
    straight, bent, curled = FishMeasurer(follows_midline=True).measure_fish(fish, SIZE)
    assert (straight.flags, bent.flags, curled.flags) == ([], [], ["bent"])
    assert bent.pixels["length"] == bent.pixels["midline"]
    assert bent.pixels["length"] == pytest.approx(straight.pixels["length"], rel=0.03)


def test_outline_in_an_unfamiliar_image_is_unverified():
    fish = Scene(CASES["alone"][0], SIZE, "side").fish
    fish.unfamiliar[1] = True
    outline_flags, keypoint_flags = (
        [set(measurement.flags) for measurement in measurer.measure_fish(fish, SIZE)]
        for measurer in (FishMeasurer(), create_keypoint_measurer())
    )
    assert outline_flags == [set(), {"unfamiliar", "unverified"}]
    assert keypoint_flags == [set(), {"unfamiliar"}]
