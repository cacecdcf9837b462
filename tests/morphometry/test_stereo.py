import csv
import json
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest
from rendered_stereo import render_stereo_clip

from mmfish.apis.measure import measure
from mmfish.errors import MmfishError
from mmfish.geometry.line_fit import fit_extent
from mmfish.inference.model import Task
from mmfish.io.labels import write_labels
from mmfish.io.media.images import read_image, write_image
from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.camera import Camera
from mmfish.morphometry.camera_files import encode_camera
from mmfish.morphometry.drawing import VALID_COLOR
from mmfish.morphometry.stereo.bodies import Bodies
from mmfish.morphometry.stereo.geometry import EpipolarGeometry
from mmfish.morphometry.stereo.pipeline import StereoPipeline
from mmfish.morphometry.stereo.reconstruction import Correspondences
from mmfish.morphometry.stereo.tracks import StereoTracker
from mmfish.reporting.biomass import build_biomass_section
from mmfish.reporting.page import build_page
from mmfish.reporting.result_set import read_result_set
from mmfish.reporting.sample import Sample
from mmfish.shape import fit_shape_model
from mmfish.structures import Fish, Frame, LabelSet, Skeleton
from mmfish.synthetic.anatomy import ANATOMIES

SIZE = (480, 320)
SKELETON = Skeleton(("head", "tail"), head=0, tail=1)
SHAPE = fit_shape_model(np.array([[[1.0, 0], [0, 0]]]), SKELETON)
CAMERA = Camera.from_radial_distortion(-0.1, (1920, 1080))
RIG = StereoRig(CAMERA, CAMERA, np.eye(3), np.array([-600.0, 0, 0]))


def reconstruct(rig, left, right):
    """Measure (N, 2, 2) heads and tails without images."""
    geometry = EpipolarGeometry(rig, [rig.left.size] * 2)
    views = [
        Bodies.from_fish(Fish.create(p), SHAPE, ["fish"], rig.left.size) for p in (left, right)
    ]
    views = [replace(b, midlines=geometry.to_epipolar(i, b.midlines)) for i, b in enumerate(views)]
    matches = Correspondences.from_view(views[0], 0)
    matches.add_pairs(geometry, views[1], np.zeros_like(views[1].midlines), None, False)
    return pd.DataFrame(matches.measure(geometry, True))


def project_fish(rig, ends):
    return rig.project(np.reshape(ends, (-1, 3)).astype(float)).reshape(2, -1, 2, 2)


@pytest.mark.parametrize(
    ("rotation", "position"),
    [((0, 0, 0), (600, 0, 0)), ((0, 0, 0), (-600, 0, 0)), ((0, 0, 0), (0, 400, 0)),
     ((0, 0.7, 0), (1900, 0, 700)), ((0, 0, np.pi), (600, 0, 0))],
    ids=["parallel", "swapped", "vertical", "converging", "upside down"],
)  # fmt: skip
def test_shuffled_points_give_exact_lengths_on_any_rig(rotation, position):
    matrix = cv2.Rodrigues(np.array(rotation, float))[0]
    rig = StereoRig(CAMERA, CAMERA, matrix, -matrix @ position)
    centers = np.array([[-200, -200, 3000], [250, 50, 2700], [0, 300, 3300]])
    axes = np.array([[100, 20, 10], [-150, 30, 40], [80, -60, 0]])
    left, right = project_fish(rig, np.stack([centers + axes, centers - axes], axis=1))
    rows = reconstruct(rig, left, right[[2, 0, 1]])
    assert list(rows["length_mm"]) == pytest.approx(2 * np.linalg.norm(axes, axis=1), rel=1e-4)
    ranges = np.linalg.norm(centers - np.divide(position, 2), axis=1)
    assert list(rows["range_mm"]) == pytest.approx(ranges, rel=1e-4)
    assert rows["reprojection_error_px"].max() < 0.01 and not any(rows["flags"])


def test_length_deviation_matches_simulated_pixel_noise():
    pixels = project_fish(RIG, [[100, 0, 5000], [-100, 30, 5120]])
    noisy = pixels[:, 0] + np.random.default_rng(0).normal(0, 1, (2000, 2, 2, 2))
    matrices = [CAMERA.matrix @ np.c_[np.eye(3), t] for t in (np.zeros(3), RIG.translation)]
    points = cv2.triangulatePoints(*matrices, *(CAMERA.undistort(noisy[:, i]).T for i in (0, 1)))
    heads, tails = (points[:3] / points[3]).T.reshape(-1, 2, 3).swapaxes(0, 1)
    expected = np.linalg.norm(heads - tails, axis=1).std()
    assert reconstruct(RIG, *pixels)["length_sd_mm"][0] == pytest.approx(expected, rel=0.1)


def test_steep_misplaced_unpaired_and_ambiguous_fish_are_flagged():
    steep = project_fish(RIG, [[380, 0, 2850], [220, 0, 3150]])
    assert reconstruct(RIG, *steep)["flags"][0] == {"steep"}
    left, right = project_fish(RIG, [[400, 0, 3000], [200, 0, 3000]])
    assert reconstruct(RIG, left, right + np.array([0, 21]))["flags"][0] == {"large_residual"}
    unpaired = reconstruct(RIG, left, right + np.array([0, 200]))
    assert unpaired["flags"][0] == {"no_match"} and np.isnan(unpaired["length_mm"][0])
    twins = np.concatenate([right, right - np.array([150, 0])])
    assert reconstruct(RIG, left, twins)["flags"][0] == {"ambiguous_match"}


@pytest.fixture(scope="module")
def clip():
    return render_stereo_clip(SIZE, 4, frames=45, offset_frames=3.4, seed=2)


def write_points(path, frames, skeleton=SKELETON):
    write_labels(
        LabelSet(path, skeleton, frames), path, "sleap" if path.suffix == ".slp" else "coco"
    )
    return path


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A directory with one labeled pair, its calibration, and the rows from both views' points."""
    directory, still = (
        tmp_path_factory.mktemp("pair"),
        render_stereo_clip(SIZE, 4, frames=1, seed=2),
    )
    for side, name in enumerate(("left", "right")):
        write_image(directory / name / "a.png", still.render_frame(side, 0))
        fish = Fish.create(still.get_labels(side, 0).keypoints[:, [0, -1]])
        write_points(
            directory / f"{name}.json", [Frame(directory / name / "a.png", *SIZE, fish, 1)]
        )
    (directory / "rig.json").write_bytes(encode_camera(still.rig))
    result = measure(directory / "left.json", right=directory / "right.json", camera=still.rig)
    return directory, result.to_dataframe()


@pytest.mark.parametrize(("left", "right"), [("left.json", "right"), ("left", "right.json")])
def test_points_in_one_view_are_found_in_the_other(photos, left, right):
    directory, expected = photos
    rows = measure(directory / left, right=directory / right, camera=directory / "rig.json")
    for column in ("length_mm", "range_mm"):
        assert list(rows.to_dataframe()[column]) == pytest.approx(list(expected[column]), rel=0.02)


def test_points_are_found_in_the_other_view_of_a_fisheye_rig(tmp_path):
    still = render_stereo_clip(SIZE, 3, frames=1, seed=2)
    lens = replace(still.rig.left, distortion=np.array([0.05, -0.02, 0, 0]), is_fisheye=True)
    still = replace(still, rig=replace(still.rig, left=lens, right=lens))
    for side, name in enumerate(("left", "right")):
        write_image(tmp_path / name / "a.png", still.render_frame(side, 0))
    labels = still.get_labels(0, 0)
    frames = [Frame(tmp_path / "left" / "a.png", *SIZE, Fish.create(labels.keypoints), 1)]
    left = write_points(tmp_path / "left.json", frames, ANATOMIES["top"].skeleton)
    (tmp_path / "rig.json").write_bytes(encode_camera(still.rig))
    rows = measure(left, right=tmp_path / "right", camera=tmp_path / "rig.json").to_dataframe()
    assert list(rows["length_mm"]) == pytest.approx(still.lengths_mm[labels.track_ids], rel=0.025)


@pytest.mark.parametrize("column", ["outlines", "rotated_boxes", "boxes"])
def test_mask_and_box_models_measure_a_pair(photos, column):
    directory, expected = photos
    still, left = (
        render_stereo_clip(SIZE, 4, frames=1, seed=2),
        read_image(directory / "left/a.png"),
    )

    def predict_fish(pixels, *options):
        side = int(not np.array_equal(pixels, left))
        swimmers = still._get_swimmers(side, 0)
        outlines = [still._project(side, fish, ANATOMIES["top"].outline) for fish in swimmers]
        columns = {
            "outlines": [[outline] for outline in outlines],
            "rotated_boxes": [
                [*e.center, e.length, e.width, np.angle(complex(*e.direction), deg=True)]
                for e in map(fit_extent, outlines)
            ],
            "boxes": [[*outline.min(axis=0), *outline.max(axis=0)] for outline in outlines],
        }
        return Fish.create(np.empty((4, 0, 2)), scores=np.ones(4), **{column: columns[column]})

    model = SimpleNamespace(
        task=Task.MASKS if column == "outlines" else Task.BOXES,
        predict_fish=predict_fish,
        directory=SimpleNamespace(path=directory),
        shape=None,
        species=["fish"],
        min_score=0.5,
        median_size=None,
        graphs={},
    )
    result = measure(directory / "left", right=directory / "right", camera=still.rig, model=model)
    rows = result.to_dataframe()
    assert list(rows["range_mm"]) == pytest.approx(list(expected["range_mm"]), rel=0.02)
    if column == "boxes":
        assert rows["length_mm"].isna().all() and rows["flags"].str.contains("box_only").all()
    else:  # the tail lobes extend 5% beyond the fork
        lengths = 1.05 * still.lengths_mm[still.get_labels(0, 0).track_ids]
        assert list(rows["length_mm"]) == pytest.approx(lengths, rel=0.04)


@pytest.mark.parametrize("out", [None, "fish.csv"])
def test_drawing_marks_each_fish_in_both_views(photos, tmp_path, out):
    directory, rows = photos
    options = {"right": directory / "right.json", "camera": directory / "rig.json"}
    measure(directory / "left.json", out and tmp_path / out, draw=tmp_path / "drawn", **options)
    pixels = read_image(tmp_path / "drawn" / "00001-a.jpg").astype(int)
    row = rows[rows["flags"] == ""].iloc[-1]
    for prefix, shift in (("", 0), ("right_", SIZE[0])):
        color = pixels[int(row[f"{prefix}head_y_px"]), int(row[f"{prefix}head_x_px"]) + shift]
        assert color == pytest.approx(VALID_COLOR, abs=45)


@pytest.mark.parametrize(("length_mm", "expected_id"), [(205, 1), (270, 2)])
def test_lost_track_is_rejoined_only_by_a_fish_of_its_length(length_mm, expected_id):
    tracker, ends = StereoTracker(), np.array([[[[0.0, 0], [80, 0]], [[-50, 0], [30, 0]]]])
    for frame in range(10):
        tracker.update(
            frame / 30, ends + np.array([6 * frame, 0]), np.array([200]), np.array([True])
        )
    ids = tracker.update(0.7, ends + np.array([54, 60]), np.array([length_mm]), np.array([True]))
    assert ids == [expected_id]


def test_fish_missing_from_the_other_image_is_flagged(photos, tmp_path):
    write_image(tmp_path / "a.png", render_stereo_clip(SIZE, 0, frames=1).render_frame(1, 0))
    result = measure(photos[0] / "left.json", right=tmp_path, camera=photos[0] / "rig.json")
    assert result.excluded_count == result.fish == 4


def test_boxes_in_rectified_pairs_get_a_position_and_no_length(photos, tmp_path):
    pixels = cv2.imread(str(photos[0] / "left" / "a.png"))
    write_image(tmp_path / "left" / "a.png", pixels)
    write_image(tmp_path / "right" / "a.png", np.roll(pixels, -37, axis=1))
    x, y = photos[1].loc[photos[1]["x_px"].idxmax(), ["x_px", "y_px"]]
    annotations = [{"image_id": 1, "bbox": [x - 25, y - 20, 50, 40]}]
    labels = {"images": [{"id": 1, "file_name": "left/a.png"}], "annotations": annotations}
    (tmp_path / "left.json").write_text(json.dumps(labels))
    rows = measure(tmp_path / "left.json", right=tmp_path / "right", rectified=True).to_dataframe()
    assert list(rows.loc[0, ["right_x_px", "right_y_px"]]) == pytest.approx([x - 37, y], abs=0.5)
    assert rows["flags"][0] == "box_only no_scale" and np.isnan(rows["length_mm"][0])


def test_exports_have_the_lengths_and_the_taxon(photos, tmp_path):
    directory, expected = photos
    measure(
        directory / "left.json",
        tmp_path / "site1.csv",
        right=directory / "right.json",
        camera=directory / "rig.json",
        species="Salmonidae Salmo salar",
        export=["checkem", "eventmeasure", "viame"],
    )
    lengths = list(expected["length_mm"][expected["flags"] == ""])
    checkem = pd.read_csv(tmp_path / "site1_length.csv")
    assert list(checkem.iloc[0]) == ["site1", "Salmonidae", "Salmo", "salar", lengths[0], 1]
    assert list(pd.read_csv(tmp_path / "site1_Lengths.txt", sep="\t")["Length"]) == lengths
    viame = list(csv.reader((tmp_path / "site1.viame.csv").read_text().splitlines()))[1:]
    assert [float(row[8]) for row in viame if row[8] != "-1"] == lengths
    assert viame[0][:3] == ["1", "a.png", "0"] and viame[0][11].startswith("(kp) head ")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"camera": None}, "stereo calibration"),
        ({"camera": RIG}, "480x320 pixels, but the calibration is for 1920x1080"),
        ({"mm_per_px": 1}, "mm_per_px.*does not apply"),
        ({"export": ["excel"]}, "not 'excel'"),
        ({"time_offset": 1}, "only to videos"),
    ],
)
def test_invalid_options_are_named(photos, options, message):
    options = {"right": photos[0] / "right", "camera": photos[0] / "rig.json"} | options
    with pytest.raises(MmfishError, match=message):
        measure(photos[0] / "left.json", **options)


@pytest.fixture(scope="module")
def video_labels(clip, tmp_path_factory):
    """Each side's keypoints with half a pixel of noise, on a blank video."""
    directory, rng, paths = tmp_path_factory.mktemp("videos"), np.random.default_rng(0), []
    for side in (0, 1):
        video, frames = directory / f"{side}.avi", []
        writer = cv2.VideoWriter(str(video), cv2.VideoWriter_fourcc(*"MJPG"), clip.fps, SIZE)
        for index in range(clip.frame_count):
            writer.write(np.zeros((*SIZE[::-1], 3), np.uint8))
            points = clip.get_labels(side, index).keypoints
            fish = Fish.create(rng.permutation(points + rng.normal(0, 0.5, points.shape)))
            frames.append(Frame(video, *SIZE, fish, index + 1, index))
        writer.release()
        paths.append(write_points(directory / f"{side}.slp", frames, ANATOMIES["top"].skeleton))
    return paths


def test_video_pair_gives_offset_track_lengths_speeds_and_biomass(
    clip, video_labels, tmp_path, monkeypatch
):
    (tmp_path / "law.csv").write_text("species,measure,unit,a,b\n,fork_length,cm,0.01,3\n")
    options = {"right": video_labels[1], "camera": clip.rig}
    options |= {"weights": tmp_path / "law.csv", "length_kind": "fork_length"}
    result = measure(video_labels[0], tmp_path / "fish.csv", **options)
    assert result.time_offset * clip.fps == pytest.approx(3.4, abs=0.15)
    tracks = (
        pd.read_csv(tmp_path / "fish.csv.fish.csv").query("flags.isna()").sort_values("length_mm")
    )
    order = clip.lengths_mm.argsort()
    assert list(tracks["length_mm"]) == pytest.approx(clip.lengths_mm[order], rel=0.015)
    assert sorted(tracks["speed_mm_s"]) == pytest.approx(sorted(clip.speeds_mm_s), rel=0.1)

    result_set = read_result_set(tmp_path / "fish.csv")
    measured, stock = build_biomass_section(Sample.from_result(result_set), 1000).tiles
    grams = 0.01 * (clip.lengths_mm / 10) ** 3
    assert (float(measured.value), measured.unit) == (
        pytest.approx(grams.sum() / 1e3, rel=0.03),
        "kg",
    )
    assert (float(stock.value), stock.unit) == (pytest.approx(grams.mean(), rel=0.03), "kg")
    assert "95% interval" in measured.detail and "95% interval" in stock.detail
    html = build_page(result_set).render_html()
    assert "Mean fork length" in html and "calibrated plane" not in html

    build_entry = StereoPipeline._build_entry

    def interrupt_at_frame_20(self, index, *arguments):
        if index == 20:
            raise KeyboardInterrupt
        return build_entry(self, index, *arguments)

    options["time_offset"] = result.time_offset
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StereoPipeline, "_build_entry", interrupt_at_frame_20)
        measure(video_labels[0], tmp_path / "resumed.csv", **options)
    measure(video_labels[0], tmp_path / "resumed.csv", **options)
    assert (tmp_path / "resumed.csv").read_text() == (tmp_path / "fish.csv").read_text()


def test_side_by_side_video_is_split(keypoint_model, tmp_path):
    clip = render_stereo_clip(SIZE, 2, frames=8, seed=2)
    video = clip.write_video(tmp_path / "both.mp4", (0, 1))
    result = measure(video, side_by_side=True, camera=clip.rig, model=keypoint_model)
    lengths = sorted(result.to_dataframe("fish")["length_mm"])
    assert lengths == pytest.approx(sorted(clip.lengths_mm), rel=0.04)
