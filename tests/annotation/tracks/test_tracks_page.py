"""Correcting tracks in a real browser, up to the report."""

import pandas as pd
import pytest

from mmfish.annotation.server import PageServer
from mmfish.annotation.tracks.session import TrackSession
from mmfish.annotation.tracks.store import ReviewStore

from ..editor import CENTERS, Editor


@pytest.fixture
def start_review(start_server):
    return lambda *args: start_server(PageServer(TrackSession(ReviewStore(*args)).create_page()))


def wait_for_frame(editor, frame):
    script = """(frame) => document.getElementById("frame-index").value === String(frame)
        && document.getElementById("play").textContent === "Play" """
    editor.page.wait_for_function(script, arg=frame)


def click_fish(editor, frame, *fish):
    editor.click_image(*((center.real, center.imag) for center in CENTERS[frame, fish]))


def test_corrections_reach_the_report(
    open_page, start_review, result, tracked_directory, run_mmfish
):
    editor = Editor(open_page(start_review(result, tracked_directory / "tank.mp4").url), 0.005)
    page = editor.page
    editor.fill_field("#frame-index", "31")
    for frame, key in ((31, "ArrowLeft"), (30, "ArrowLeft"), (29, "Space"), (39, "n"), (21, "x")):
        wait_for_frame(editor, frame)
        editor.press_keys("0")
        assert editor.read_pixel((160, 5))[0] == pytest.approx(5 * frame, abs=2)
        editor.press_keys(key)
    assert page.inner_text("#message") == "Saved the swap of tracks 1 and 2 from frame 21."
    assert page.inner_text("#crossing-count") == "1 of 2 crossings reviewed"

    editor.press_keys("0", "Escape")
    editor.fill_field("#frame-index", "5")
    click_fish(editor, 5, 2)
    editor.fill_field("#frame-index", "30")
    click_fish(editor, 30, 2)
    editor.click_button("merge")
    editor.press_keys("p")
    assert page.inner_text("#track-count") == "4 tracks"
    editor.press_keys("u", "n", "a")
    assert page.inner_text("#finish[open] h2") == "2 of 2 crossings reviewed"

    assert run_mmfish("report", result, "--out", result.with_name("report.html"))[0] == 0
    assert "3 tracks" in result.with_name("report.html").read_text()
    rows = pd.read_csv(result).sort_values(["frame", "track_id"])
    assert (rows["x_px"] + 1j * rows["y_px"]).tolist() == pytest.approx(CENTERS.ravel(), abs=0.1)


def test_two_narrow_tabs_and_a_stopped_server(open_page, start_review, result):
    server = start_review(result)
    first = Editor(open_page(server.url, 640), 0.005)
    assert not first.list_clipped_buttons()
    first.fill_field("#frame-index", "7")
    assert first.read_pixel((160, 5))[0] == 35  # from the images that the labels name
    second = Editor(open_page(server.url, 640), 0.005)
    first.page.bring_to_front()
    click_fish(first, 7, 0, 1)
    first.press_keys("s")
    second.page.bring_to_front()
    second.page.wait_for_selector("[data-command=restore]:enabled")
    second.page.click("#tracks [value='1']")
    second.page.dblclick("[data-command=remove]")
    second.press_keys()
    assert second.page.inner_text("#track-count") == "3 tracks"

    first.page.bring_to_front()
    first.press_keys("u")
    assert "another tab" in first.page.inner_text("#message")
    first.click_button("restore")
    assert first.page.inner_text("#track-count") == "4 tracks"
    server.shutdown()
    server.server_close()
    first.click_button("finish")
    assert "The server has stopped" in first.page.inner_text("#finish[open]")
