import subprocess
import sys

import numpy as np
import pytest
import sleap_io

from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels, write_labels
from mmfish.io.labels.sleap import to_project
from mmfish.io.masks import read_mask
from mmfish.io.media.frames import read_frame
from mmfish.io.sleap_files import estimate_slp_size

TPS = "LM=3\n10.5 20\n-1 -1\n30. 90\nIMAGE=C:\\scans\\a.png\nID=0\nSCALE=0.025\n"
TEXT_VARIANTS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").replace(",png", ".png"),
}
text_variants = pytest.mark.parametrize("save", TEXT_VARIANTS.values(), ids=TEXT_VARIANTS)


@text_variants
def test_tps_counts_y_from_the_bottom_and_keeps_the_scale(make_files, save):
    [frame] = read_labels(make_files({"a.TPS": save(TPS + TPS.lower()), "a.png": None})).frames
    np.testing.assert_equal(frame.fish.keypoints, [[[10.5, 80], [np.nan, np.nan], [30, 10]]] * 2)
    assert frame.mm_per_px == 0.025


def test_a_tps_specimen_that_lacks_a_line_is_reported(make_files):
    labels = read_labels(make_files({"a.tps": TPS + TPS.replace("-1 -1\n", ""), "a.png": None}))
    assert len(labels.concatenate_fish()) == 1
    assert "line 8: skipped, LM=3 is not followed by 3 lines" in labels.problems[0]


def test_image_without_a_mask_is_not_a_negative(make_files):
    mask = np.zeros((100, 200), np.uint8)
    mask[5:9, 5:20] = 1
    files = {"masks/a_mask.png": mask, "images/a.jpg": None, "images/b.jpg": None}
    labels = read_labels(make_files(files).parents[1])
    [frame] = labels.frames
    assert np.array_equal(read_mask(frame), mask)
    assert "b.jpg: skipped, it has no mask" in labels.problems[0]


@pytest.mark.parametrize("embed", [False, True])
def test_sleap_predictions_are_excluded_from_labels(make_files, embed):
    images = {
        f"{index}.png": np.full((100, 200, 3), (index, 50, 99), np.uint8) for index in range(3)
    }
    directory = make_files(images).parent
    video = sleap_io.Video([str(directory / name) for name in images])
    skeleton = sleap_io.Skeleton(["left", "right"], symmetries=[("left", "right")])
    points = np.array([[1.0, 2], [np.nan, np.nan]])
    prediction = sleap_io.PredictedInstance.from_numpy(points, skeleton=skeleton, score=0.5)
    frames = [
        sleap_io.LabeledFrame(video, 0, [prediction]),
        sleap_io.LabeledFrame(video, 2, [sleap_io.Instance.from_numpy(points, skeleton)]),
    ]
    sleap_io.save_slp(sleap_io.Labels(frames), str(directory / "a.slp"), embed=embed, verbose=False)
    labels = read_labels(directory / "a.slp")
    [frame] = labels.frames
    np.testing.assert_equal(frame.fish.keypoints, [points + 0.5])
    assert np.array_equal(read_frame(frame), images["2.png"])
    assert labels.skeleton.pairs == ((0, 1),)
    assert "1 predicted fish" in labels.problems[0]


def test_truncated_slp_and_missing_extra_name_the_cause(tmp_path, monkeypatch):
    (tmp_path / "a.slp").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(40))
    with pytest.raises(MmfishError, match="damaged"):
        read_labels(tmp_path / "a.slp")
    monkeypatch.setitem(sys.modules, "sleap_io", None)
    with pytest.raises(MmfishError, match=r"\[sleap\]"):
        read_labels(tmp_path / "a.slp")


def format_tps_curve(point_count, image_name):
    """A specimen whose curve is the line from (20, 50) to (100, 50), with unequal steps."""
    lines = "".join(f"{20 + 80 * x**2} 50\n" for x in np.linspace(0, 1, point_count))
    return f"LM=1\n5 5\nCURVES=1\nPOINTS={point_count}\n{lines}IMAGE={image_name}\n"


def test_tps_curves_of_unequal_point_counts_are_resampled(make_files, caplog):
    text = "".join(format_tps_curve(count, "a.png") for count in (3, 9, 5))
    labels = read_labels(make_files({"a.tps": text, "a.png": None}))
    np.testing.assert_allclose(
        labels.concatenate_fish().keypoints[:, 1:, 0], [[20, 40, 60, 80, 100]] * 3
    )
    assert "curve 1 has 3 to 9 points" in caplog.text


def test_tps_curves_of_equal_point_counts_are_unchanged(make_files):
    labels = read_labels(make_files({"a.tps": format_tps_curve(3, "a.png") * 2, "a.png": None}))
    assert labels.concatenate_fish().keypoints[:, 1:, 0].tolist() == [[20, 40, 100]] * 2


def test_tps_id_names_the_image_unless_it_is_the_index(make_files):
    text = "LM=1\n5 10\nID=0\nLM=1\n7 20\nID=perch.png\nLM=0\nIMAGE=0.png\n"
    labels = read_labels(make_files({"a.tps": text, "0.png": None, "perch.png": None}))
    [frame] = labels.frames
    assert (frame.path.name, frame.fish.keypoints.tolist()) == ("perch.png", [[[7, 80]]])
    assert [problem.kind for problem in labels.problems] == ["bad_record", "unlabeled_image"]


def test_tps_scales_that_conflict_on_one_image_are_reported(make_files):
    labels = read_labels(make_files({"a.tps": TPS + TPS.replace("0.025", "0.5"), "a.png": None}))
    assert "both SCALE=0.025 and SCALE=0.5" in labels.problems[0]


@pytest.mark.parametrize("name", ["tasks.json", "labels.nwb"])
def test_files_written_by_sleap_io_give_the_same_keypoints(make_files, name):
    image = make_files({"a.png": None, "b.png": None})
    video = sleap_io.Video([str(image), str(image.with_name("b.png"))])
    skeleton = sleap_io.Skeleton(["head", "tail"])
    points = np.array([[[10.0, 20], [30, 40]], [[12, 22], [np.nan, np.nan]]])
    instances = [sleap_io.Instance.from_numpy(fish, skeleton) for fish in points]
    save = sleap_io.save_nwb if name.endswith(".nwb") else sleap_io.save_labelstudio
    save(sleap_io.Labels([sleap_io.LabeledFrame(video, 1, instances)]), str(image.with_name(name)))
    labels = read_labels(image.with_name(name))
    [frame] = labels.frames
    assert (frame.path.name, labels.categories, labels.problems) == ("b.png", ("fish",), [])
    np.testing.assert_allclose(frame.fish.keypoints, points + 0.5)


def test_slp_size_estimate_is_an_upper_bound(make_labels, tmp_path):
    labels = make_labels(count=3000)
    write_labels(labels, tmp_path / "a.slp", "sleap")
    size = (tmp_path / "a.slp").stat().st_size
    assert size < estimate_slp_size(to_project(labels, ["a.png"])) < 3 * size


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no file size limit")
@pytest.mark.parametrize(("name", "format_name"), [("a.slp", "sleap"), ("a.nwb", "nwb")])
def test_failed_hdf5_write_gives_a_one_line_error(make_files, name, format_name):
    import resource

    labels = make_files({"a.tps": TPS, "a.png": None})
    output = labels.with_name(name)
    result = subprocess.run(
        [sys.executable, "-m", "mmfish", "convert", labels, output, "--to", format_name],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    [line] = result.stderr.splitlines()
    assert (result.returncode, output.exists()) == (1, False)
    assert name in line
