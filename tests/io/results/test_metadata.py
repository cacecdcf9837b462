import json

import pytest

from mmfish.errors import MmfishError
from mmfish.io.labels import read_labels
from mmfish.io.results.metadata import (
    FrameRecord,
    ResultMetadata,
    find_metadata,
    guard_result,
    is_modified,
    write_metadata,
)
from mmfish.structures import Skeleton


def write_result(path, command="predict", overwrite=False, **fields):
    metadata = ResultMetadata(command=command, **fields)
    with guard_result([path], command, overwrite=overwrite) as guard:
        guard.write_bytes(path, b"rows")
        write_metadata(guard, metadata)
    return metadata


def test_metadata_round_trips_and_leaves_no_hidden_file(tmp_path):
    path = tmp_path / "fish.csv"
    skeleton = Skeleton(("snout", "tail"), ((0, 1),), (), 0, 1)
    metadata = write_result(path, skeleton=skeleton, images=[FrameRecord("a.mp4", 1, 0, 0.5)])
    assert find_metadata(path) == metadata
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fish.csv", "fish.csv.meta.json"]
    assert is_modified(path, metadata) is False
    path.write_text("edited")
    assert is_modified(path, metadata) is True


@pytest.mark.parametrize("indent", [None, 2])
def test_edited_metadata_is_not_replaced(tmp_path, indent):
    path, metadata_path = tmp_path / "fish.csv", tmp_path / "fish.csv.meta.json"
    write_result(path, species=["fish"])
    write_result(path, species=["cod"])
    stored = json.loads(metadata_path.read_text()) | {"species": ["perch"]}
    metadata_path.write_text(json.dumps(stored, indent=indent))
    with pytest.raises(MmfishError, match=r"meta\.json was modified"):
        write_result(path)
    assert find_metadata(path).species == ["perch"]


def test_format_1_of_predict_is_migrated(format_1):
    metadata = find_metadata(format_1 / "predict.csv")
    assert (metadata.command, metadata.length_kind) == ("predict", "head_to_tail_point")
    assert (metadata.frames, metadata.min_score, metadata.complete) == (2, 0.61, True)
    assert metadata.images[1] == FrameRecord("empty.png", 2, None, None, 384, 256, 0)
    assert metadata.skeleton.names[metadata.skeleton.tail] == "tail"
    assert "broken.jpg" in metadata.problems[0]


def test_format_1_of_measure_is_migrated(format_1):
    metadata = find_metadata(format_1 / "measure.csv")
    assert (metadata.command, metadata.length_kind) == ("measure", "head_to_tail_point")
    assert (metadata.frames, metadata.images) == (2, [FrameRecord("empty.png")])
    assert metadata.scale["fixed"]["homography"][0][0] == 0.5


@pytest.mark.parametrize("name", ["track.csv", "track.txt", "track.csv.fish.csv"])
def test_format_1_of_track_is_found_from_each_output(format_1, name):
    metadata = find_metadata(format_1 / name)
    assert (metadata.command, metadata.length_kind) == ("track", "midline_head_to_tail_point")
    assert (metadata.frames, metadata.tracks, metadata.width) == (4, 3, 384)
    assert metadata.tables["group"] == "track.csv.group.csv"
    assert is_modified(format_1 / name, metadata) is False
    assert find_metadata(format_1 / "other.csv") is None


@pytest.mark.parametrize("name", ["predict.csv", "predict.json"])
def test_format_1_predictions_are_read_as_labels(format_1, name):
    labels = read_labels(format_1 / name, require_images=False)
    assert [len(frame.fish) for frame in labels.frames] == [3, 0]
    expected = json.loads((format_1 / "predict.json").read_text())[0]["keypoints"][:2]
    assert labels.frames[0].fish.keypoints[0, 0].tolist() == expected


def test_format_1_result_is_replaced_only_with_a_checksum(format_1):
    write_result(format_1 / "track.csv", "track")
    with pytest.raises(MmfishError, match=r"stored no checksum.*--overwrite"):
        write_result(format_1 / "predict.csv")
    write_result(format_1 / "predict.csv", overwrite=True)
    write_result(format_1 / "predict.csv")
    with pytest.raises(MmfishError, match="result of `mmfish track`"):
        write_result(format_1 / "track.csv", "predict")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[]", "Expected `object`"),
        ('{"format_version": 3}', "newer mmfish"),
        ('{"format_version": 2, "command": "predict", "species": 4}', "species"),
        ('{"images": [], "skeleton": {"names": ["a"], "head": 3}}', "index outside"),
    ],
)
def test_invalid_metadata_names_the_file_and_cause(tmp_path, content, cause):
    (tmp_path / "fish.csv.meta.json").write_text(content)
    with pytest.raises(MmfishError, match=rf"fish\.csv\.meta\.json.*{cause}"):
        find_metadata(tmp_path / "fish.csv")


def test_scratch_directories_of_a_killed_format_1_run_are_removed(tmp_path):
    for index, name in enumerate(["fish[1].csv", "fish[1].csv.meta.json", "other.csv"]):
        (tmp_path / f".mmfish-{index}").mkdir()
        (tmp_path / f".mmfish-{index}" / name).touch()
    write_result(tmp_path / "fish[1].csv")
    assert list(tmp_path.glob(".*")) == [tmp_path / ".mmfish-2"]
