import h5py
import numpy as np
import pytest

from mmfish.errors import MmfishError
from mmfish.io.labels import read_all_splits, read_labels

MULTI_ANIMAL_TABLE = """scorer,me,me,me,me,me,me,me,me,me,me
individuals,f1,f1,f1,f1,f2,f2,f2,f2,single,single
bodyparts,head,head,tail,tail,head,head,tail,tail,rock,rock
coords,x,y,x,y,x,y,x,y,x,y
labeled-data\\tank\\a.png,1.25,2,3,4,,,7,8,9,9
labeled-data\\tank\\b.png,,,,,5,6,7,8
"""
HEADER = "scorer,,,me,me\nbodyparts,,,head,head\ncoords,,,x,y\n"
TEXT_VARIANTS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").replace(",png", ".png"),
}


def create_project_files(*videos):
    files = {}
    for video in videos:
        table = f"{HEADER}labeled-data,{video},a.png,5,6\n"
        files |= {f"labeled-data/{video}/CollectedData_me.csv": table}
        files |= {f"labeled-data/{video}/a.png": None}
    return files


@pytest.mark.parametrize("transform", TEXT_VARIANTS.values(), ids=TEXT_VARIANTS)
def test_keypoints_shift_by_half_pixel_and_individuals_are_tracks(make_files, transform):
    files = {"CollectedData_me.csv": transform(MULTI_ANIMAL_TABLE), "a.png": None, "b.png": None}
    path = make_files({f"labeled-data/tank/{name}": content for name, content in files.items()})
    labels = read_labels(path.parents[2])
    fish = labels.concatenate_fish()
    np.testing.assert_equal(fish.keypoints[:, 0], [[1.75, 2.5], [np.nan, np.nan], [5.5, 6.5]])
    assert fish.track_ids.tolist() == [1, 2, 2]
    assert "rock" in labels.problems[0]


@pytest.mark.parametrize("subdirectory", [".", "labeled-data"])
def test_video_names_declare_no_split(make_files, tmp_path, subdirectory):
    make_files(create_project_files("novel_tank_test_01", "test", "training", "val"))
    [(split, labels)] = read_all_splits(tmp_path / subdirectory).items()
    assert (split, len(labels.frames)) == ("train", 4)


def test_merged_training_table_is_ignored(make_files, tmp_path):
    merged = f"{HEADER}labeled-data,tank,a.png,5,6\n"
    make_files(create_project_files("tank") | {"training-datasets/0/CollectedData_me.csv": merged})
    labels = read_labels(tmp_path)
    assert ([len(frame.fish) for frame in labels.frames], labels.problems) == ([1], [])


def test_empty_row_is_reported_and_is_not_negative(make_files):
    table = f"{HEADER}labeled-data,tank,a.png,5,6\nlabeled-data,tank,b.png,,\n"
    labels = read_labels(make_files({"CollectedData_me.csv": table, "a.png": None, "b.png": None}))
    [problem] = labels.problems
    assert [frame.path.name for frame in labels.frames] == ["a.png"]
    assert problem.kind == "unlabeled_image"
    assert "b.png" in problem


def write_hdf_table(path):
    """Write the layout of DataFrame.to_hdf in "fixed" format, with x and y in separate blocks."""
    column_levels = {"bodyparts": ["head", "tail"], "coords": ["x", "y"]}
    axes = {
        "axis0": (column_levels, [[1, 1, 0, 0], [0, 1, 0, 1]]),
        "axis1": ({"directory": ["tank"], "file": ["a.png"]}, [[0], [0]]),
        "block0_items": (column_levels, [[1, 0], [0, 0]]),
        "block1_items": (column_levels, [[1, 0], [1, 1]]),
    }
    with h5py.File(path, "w") as file:
        group = file.create_group("df_with_missing")
        group.attrs.update(pandas_type=np.bytes_("frame"), nblocks=2)
        for axis, (levels, codes) in axes.items():
            group.attrs[f"{axis}_nlevels"] = len(levels)
            for index, (name, values) in enumerate(levels.items()):
                group[f"{axis}_level{index}"] = np.array(values, "S")
                group[f"{axis}_level{index}"].attrs["name"] = np.bytes_(name)
                group[f"{axis}_label{index}"] = codes[index]
        group["block0_values"], group["block1_values"] = [[1.25, np.nan]], [[2.0, np.nan]]


def test_hdf_table_is_read_unless_csv_exists(make_files, tmp_path):
    path = make_files({"labeled-data/tank/a.png": None}).with_name("CollectedData_me.h5")
    write_hdf_table(path)
    for source in (path, tmp_path):
        labels = read_labels(source)
        assert labels.skeleton.names == ("tail", "head")
        np.testing.assert_equal(
            labels.concatenate_fish().keypoints, [[[1.75, 2.5], [np.nan, np.nan]]]
        )
    make_files(create_project_files("tank"))
    assert read_labels(tmp_path).concatenate_fish().keypoints.tolist() == [[[5.5, 6.5]]]


def test_unsupported_hdf_layout_asks_for_csv(tmp_path):
    with h5py.File(tmp_path / "CollectedData_me.h5", "w") as file:
        file.create_group("df_with_missing").attrs["pandas_type"] = np.bytes_("frame_table")
    with pytest.raises(MmfishError, match=r"DeepLabCut table .* CSV"):
        read_labels(tmp_path)


def test_unrecognized_collected_data_file_is_reported(make_files, tmp_path):
    make_files(create_project_files("a", "b") | {"labeled-data/b/CollectedData_me.csv": ""})
    [problem] = read_labels(tmp_path).problems
    assert problem.path == tmp_path / "labeled-data/b/CollectedData_me.csv"
