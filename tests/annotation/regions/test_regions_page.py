"""Drawing in a real browser, up to the command that reads the drawing."""

import cv2
import numpy as np
import pandas as pd
import pytest

from mmfish.annotation.regions.session import RegionSession
from mmfish.annotation.server import PageServer
from mmfish.io.media.images import write_image
from mmfish.io.regions import read_regions

from ..editor import Editor, render_frame, write_clip_labels, write_video


@pytest.fixture
def open_editor(open_page, start_server):
    def open_tab(*arguments, width=900):
        server = start_server(PageServer(RegionSession(*arguments).create_page()))
        return Editor(open_page(server.url, width), margin=0.02)

    return open_tab


def get_box(region):
    return [*np.min(region.points, axis=0), *np.max(region.points, axis=0)]


def test_drawn_regions_are_used_by_track(open_editor, run_mmfish, tmp_path):
    path = tmp_path / "regions.json"
    editor = open_editor(write_video(tmp_path / "tank.mp4"), path)
    editor.press_keys("ArrowRight", "ArrowRight", "i")
    assert editor.read_pixel((5, 5)) == pytest.approx([10] * 3, abs=2)
    editor.drag_pointer((310, 230), (10, 180))
    editor.page.select_option("#outline", label="Polygon")
    editor.press_keys("z")
    editor.click_image((10, 10), (82, 10), (82, 160), (10, 160), (10, 10))
    editor.fill_field("#shape-name", "dial <b>")  # letters that are also commands
    editor.press_keys("l")
    editor.drag_pointer((202, 10), (202, 170))
    assert editor.read_pixel((210, 90))[0] > 100 > editor.read_pixel((194, 90))[0]  # the arrow
    assert editor.page.inner_text("#shapes").split() == ["ignore", "1", "dial", "<b>", "line", "1"]

    def track_labels():
        arguments = labels, "--fps", 30, "--regions", path, "--out", tmp_path / "tracks.csv"
        assert run_mmfish("track", *arguments)[0] == 0
        return pd.read_csv(tmp_path / "tracks.csv.crossings.csv")["direction"].tolist()

    labels = write_clip_labels(tmp_path)
    assert track_labels() == [1, 1]
    assert pd.read_csv(tmp_path / "tracks.csv")["track_id"].nunique() == 2
    assert set(pd.read_csv(tmp_path / "tracks.csv.zones.csv")["zone"]) == {"dial <b>"}
    editor.press_keys("f")
    assert editor.read_pixel((210, 90))[0] < 100 < editor.read_pixel((194, 90))[0]
    assert track_labels() == [-1, -1]


def test_plate_is_drawn_reopened_and_edited(open_editor, run_mmfish, tmp_path):
    labels, path = write_clip_labels(tmp_path), tmp_path / "plate.json"
    first = open_editor(tmp_path / "frames", path)
    first.press_keys("w")
    first.fill_field("#plate-rows", "2")
    first.fill_field("#plate-columns", "3")
    first.fill_field("#plate-width", "10")
    first.drag_pointer((60, 70), (260, 170))
    first.drag_pointer((102, 70), (105, 70))  # the rim of A1
    assert first.page.inner_text("#status") == "Not saved yet"
    first.press_keys("Enter")
    wells = read_regions(path)
    assert [well.name for well in wells] == ["A1", "A2", "A3", "B1", "B2", "B3"]
    assert get_box(wells[4]) == pytest.approx([115, 125, 205, 215], abs=1.5)

    second = open_editor(tmp_path / "frames", path, width=640)
    assert not second.list_clipped_buttons()
    second.click_image((60, 70))
    second.drag_pointer((60, 70), (65, 60))
    second.drag_pointer((110, 105), (100, 95))  # a corner of its box
    second.click_image((260, 70))
    second.press_keys("d", "u")
    assert get_box(read_regions(path)[0]) == pytest.approx([20, 15, 100, 95], abs=2)
    assert read_regions(path)[1:] == wells[1:]

    edited = path.read_bytes()
    first.page.bring_to_front()
    first.press_keys("u")
    assert "Another tab" in first.page.inner_text("#message")
    assert path.read_bytes() == edited
    assert run_mmfish("track", labels, "--regions", path, "--out", tmp_path / "tracks.csv")[0] == 0
    rows = pd.read_csv(tmp_path / "tracks.csv").query("arena == 'A2'")
    assert rows["length_mm"].median() == pytest.approx(30 * 10 / 90, rel=0.03)


def test_drawn_rulers_are_used_by_measure(open_editor, run_mmfish, tmp_path):
    mask = cv2.ellipse(render_frame(0), (160, 100), (100, 20), 0, 0, 360, (255, 255, 255), -1)
    for name in ("a.png", "b.png", "day2/a.png"):
        write_image(tmp_path / "masks" / name, mask)
    editor = open_editor(tmp_path / "masks", tmp_path / "rulers", True)
    editor.drag_pointer((60, 200), (260, 200))
    assert editor.page.inner_text("#status") == "Not saved yet"
    editor.fill_field("#ruler-length", "100")
    editor.press_keys("ArrowRight")
    editor.drag_pointer((60, 200), (80, 200))
    assert "at least 50 px" in editor.page.inner_text("#message")
    editor.drag_pointer((60, 200), (160, 200))
    editor.click_button("finish")
    assert editor.page.inner_text("#outcome") == "Saved: 2 of 3 images with a ruler"

    editor = open_editor(tmp_path / "masks", tmp_path / "rulers", True)
    editor.click_image((100, 200))
    editor.page.select_option("#ruler-unit", label="cm")
    editor.press_keys()
    out = tmp_path / "lengths.csv"
    run_mmfish(
        "measure", tmp_path / "masks", "--masks", "--scales", tmp_path / "rulers", "--out", out
    )
    lengths = pd.read_csv(out)["length_mm"].tolist()
    assert lengths == pytest.approx([1000, 200, np.nan], rel=0.02, nan_ok=True)
