import json

import numpy as np
import sleap_io

from mmfish.io.labels import read_labels
from mmfish.io.labels.validation import read_validation_labels


def test_labelme_import_preserves_newer_page_edits(
    make_label_directory, open_client, run_mmfish, tmp_path
):
    directory, copy = make_label_directory(), tmp_path / "labelme"
    run_mmfish("convert", directory, copy, "--to", "labelme")
    client = open_client(directory)
    on_page = client.frame.path.stem
    client.send_action("remove", fish=0)
    file = next(file for file in copy.glob("*.json") if file.stem != on_page)
    document = json.loads(file.read_text())
    head = next(shape for shape in document["shapes"] if shape["label"] == "head")
    head["points"] = [[11, 12]]
    document["shapes"].append(head | {"label": "eye", "points": [[13, 14]]})
    file.write_text(json.dumps(document))

    code, out, _ = run_mmfish("review", directory, "--corrections", copy, "--no-serve")
    assert code == 0
    assert "1 corrected frames are accepted, 5 are unchanged, and 0" in out
    reviewed = read_validation_labels(directory)
    fish = {frame.path.stem: frame.fish for frame in reviewed.frames}
    assert fish.keys() == {on_page, file.stem}
    assert len(fish[on_page]) == 3
    assert fish[file.stem].keypoints[0, [0, reviewed.skeleton.get_index("eye")]].tolist() == [
        [11, 12],
        [13, 14],
    ]
    assert all(frame.path.is_relative_to(directory) for frame in reviewed.frames)
    assert "0 corrected" in run_mmfish("review", directory, "--corrections", copy, "--no-serve")[1]
    assert open_client(directory).send_action("undo")["accepted"] == 0
    assert "eye" not in read_labels(directory).skeleton.names


def test_sleap_import_preserves_outlines_and_crowd_regions(
    make_label_directory, run_mmfish, tmp_path
):
    directory, file = make_label_directory(), tmp_path / "project.slp"
    before = read_labels(directory).frames[2].fish
    run_mmfish("convert", directory, file, "--to", "sleap")
    project = sleap_io.load_slp(str(file))
    first, _, last = project.labeled_frames[2].instances
    first.points["xy"] = first.points["xy"][::-1].copy()
    project.labeled_frames[2].instances = [last, first]
    sleap_io.save_slp(project, str(file), verbose=False)

    assert "1 corrected" in run_mmfish("review", directory, "--corrections", file, "--no-serve")[1]
    [frame] = read_validation_labels(directory).frames
    assert np.allclose(frame.fish.keypoints[1], before.keypoints[0, ::-1])
    assert frame.fish.crowd.tolist() == [0, 0, 1]
    for outline, row in zip(frame.fish.outlines, (2, 0, 3), strict=True):
        assert np.array_equal(outline[0], before.outlines[row][0])


def test_import_carries_over_frames_of_earlier_review(
    make_label_directory, open_client, run_mmfish
):
    first, second = (
        make_label_directory("first", frames=4),
        make_label_directory("second", frames=4, seed=1, first=2),
    )
    client = open_client(first)
    for position in range(4):
        client.send_action("show", position=position)
        if client.frame.path.stem in ("0", "2"):
            client.send_action("remove", fish=0)
    out = run_mmfish("review", second, "--corrections", first, "--no-serve")[1]
    assert "To train on 2 frames" in out
    for path in (second, open_client(second).state.coco_export.path):
        kept = {f.path.resolve(): len(f.fish) for f in read_validation_labels(path).frames}
        assert kept == {first / "images/0.png": 3, second / "images/2.png": 3}
