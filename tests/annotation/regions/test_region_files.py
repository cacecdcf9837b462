"""The files that the regions page writes."""

import json

import pytest

from mmfish.annotation.regions.session import EditRequest, RegionSession
from mmfish.annotation.server import PageServer
from mmfish.errors import MmfishError
from mmfish.io.media.images import write_image
from mmfish.io.regions import Region, read_regions
from mmfish.morphometry.scale_table import read_image_scales

from ..editor import SIZE, render_frame, write_video

RULER = {"name": "ruler 50 mm", "points": [[10, 10], [110, 10]]}
CIRCLE = {"label": "arena", "shape_type": "circle", "points": [[99, 99], [120, 99]], "group_id": 4}


@pytest.fixture
def photo(tmp_path):
    write_image(tmp_path / "photo.png", render_frame(0))
    return tmp_path / "photo.png"


def edit_shapes(session, start, delete_count, *shapes, position=0):
    version = session.get_shapes(position)["version"]
    return session.apply_edit(EditRequest(position, version, start, delete_count, shapes, SIZE))


def test_labelme_regions_keep_what_was_not_edited(photo):
    path = photo.with_suffix(".json")
    path.write_text(json.dumps({"shapes": [CIRCLE], "imageData": "abc"}))
    well = Region("line 2", "arena", [(0, 0), (9, 0), (9, 9)], count=2, width_mm=1.5)
    edit_shapes(RegionSession(photo, path), 1, 0, well)
    document = json.loads(path.read_text())
    assert (document["shapes"][0], document["imageData"]) == (CIRCLE, "abc")
    assert read_regions(path)[1] == well


def test_rulers_keep_other_shapes_and_leave_no_negative(photo):
    session, path = RegionSession(photo, photo.parent, True), photo.with_suffix(".json")
    assert edit_shapes(session, 0, 0, RULER)["scale"] == 0.5
    state = edit_shapes(session, 1, 0, RULER | {"name": "6 cm"})
    assert "0.5 to 0.6 mm per pixel" in state["problem"]
    edit_shapes(session, 0, 2)
    assert not path.exists()

    path.write_text(json.dumps({"shapes": [CIRCLE]}))
    edit_shapes(session, 0, 0, RULER)
    edit_shapes(session, 0, 1)
    assert json.loads(path.read_text())["shapes"] == [CIRCLE]


def test_files_with_one_stem_get_their_own_rulers(photo, tmp_path):
    video = write_video(photo.with_suffix(".mp4"))
    session = RegionSession(tmp_path, tmp_path / "rulers", True)
    edit_shapes(session, 0, 0, RULER)
    edit_shapes(session, 0, 0, RULER | {"name": "ruler 1 cm"}, position=1)
    assert read_image_scales(tmp_path / "rulers", [video, photo]) == {video: 0.5, photo: 0.1}


def test_invalid_shape_is_not_saved(photo):
    path = photo.with_name("regions.json")
    with pytest.raises(MmfishError, match="no area"):
        edit_shapes(RegionSession(photo, path), 0, 0, Region("", "zone", [(1, 1), (9, 1)]))
    assert not path.exists()


@pytest.mark.parametrize(
    ("option", "name", "content", "message"),
    [
        ("--regions", "labels.json", '{"images": []}', "expected a list of regions"),
        ("--regions", "other.json", '{"shapes": [], "imageWidth": 9, "imageHeight": 9}', "9x9"),
        ("--regions", "regions.csv", "", "must be a .json file"),
        ("--rulers", "scales.csv", "image,mm_per_px", "must be a directory"),
    ],
)
def test_other_file_is_refused(run_mmfish, photo, option, name, content, message):
    (path := photo.with_name(name)).write_text(content)
    code, _, stderr = run_mmfish("review", photo, option, path)
    assert (code, path.read_text()) == (1, content)
    assert message in " ".join(stderr.split())


def test_command_serves_the_page(run_mmfish, photo, monkeypatch):
    states = []
    monkeypatch.setattr(
        PageServer, "serve_forever", lambda s: states.append(s.page.queries["shapes"](0))
    )
    assert (
        run_mmfish("review", photo, "--rulers", photo.with_name("rulers"), "--no-browser")[0] == 0
    )
    assert "--scales" in states[0]["command"]
