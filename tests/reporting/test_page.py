"""The page as a file, and in a browser."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mmfish.apis.report import report
from mmfish.apis.track import track
from mmfish.errors import MmfishError

from ..annotation.firefox import launch_firefox

MARKUP = "<script>document.title='run'</script>${x}{{7*7}}$\\frac$"
MARKUP_ROWS = [
    {"image": f"{directory}{n}.jpg", "species": MARKUP, "length_px": 50 + n, "flags": flags}
    for n, (directory, flags) in enumerate(
        [("/home/secret dir/", ""), ("C:\\secret\\", ""), ('../secret/"><img src=x>', "<b>")]
    )
]


def test_page_is_self_contained_omits_directories_and_escapes_text(write_csv, tmp_path, browser):
    path, out = write_csv(MARKUP_ROWS), tmp_path / "a.html"
    problems = ["Cannot read /home/secret dir/9.jpg: it is damaged.", "rtsp://me:secret@cam failed"]
    metadata = {"photos": 4, "without_fish": ["/secret/8.jpg"], "problems": problems}
    Path(f"{path}.meta.json").write_text(json.dumps(metadata))
    report(path, out, title=MARKUP)
    source = out.read_text(encoding="utf-8")
    assert "secret" not in source and tmp_path.name not in source

    page, loaded = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.on("request", lambda request: loaded.append(request.url))
    page.goto(out.as_uri())
    assert [url for url in loaded if not url.startswith("data:")] == [out.as_uri()]
    assert page.title() == MARKUP
    assert page.locator("script, b, img:not([src^='data:'])").count() == 0
    text = page.locator("main").text_content()
    assert all(part in text for part in (MARKUP, "9.jpg: it is damaged.", "8.jpg", "<b>"))
    assert page.evaluate(
        "document.images.length && [...document.images].every(i => i.naturalWidth)"
    )
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize(
    ("name", "content", "metadata", "headline"),
    [
        ("a.csv", "image,length_px\n", None, "No fish were found."),
        ("a.csv", "image,frame,track_id,length_px\n", None, "No fish were found."),
        ("a.json", "[]", None, "No fish were found."),
        ("a.json", "[]", {"images": [{"id": 1, "path": "a"}]}, "No fish were found in 1 picture."),
    ],
)
def test_empty_result_reports_no_fish(tmp_path, run_mmfish, name, content, metadata, headline):
    (tmp_path / name).write_text(content)
    if metadata:
        (tmp_path / f"{name}.meta.json").write_text(json.dumps(metadata))
    code, printed, _ = run_mmfish("report", tmp_path / name, "--out", tmp_path / "a.html")
    assert code == 0 and printed.startswith(headline)
    assert f"<h1>{headline}</h1>" in (tmp_path / "a.html").read_text(encoding="utf-8")


def test_page_size_is_independent_of_row_count(write_csv, tmp_path):
    def get_page_size(count):
        rows = [
            {"image": f"{n // 2}.jpg", "length_px": 50 + n % 41, "flags": "cut" * (n % 3 == 0)}
            for n in range(count)
            if n % 7
        ]
        report(write_csv(rows), tmp_path / "a.html")
        return (tmp_path / "a.html").stat().st_size

    assert get_page_size(20_000) < 1.1 * get_page_size(2000)


def test_edited_or_foreign_page_is_replaced_only_with_overwrite(write_csv, tmp_path, run_mmfish):
    path, out = write_csv(MARKUP_ROWS[:1]), tmp_path / "a.html"
    out.write_text("<html>notes")
    with pytest.raises(MmfishError, match="no record of writing it"):
        report(path, out)
    assert out.read_text() == "<html>notes"
    assert run_mmfish("report", path, "--out", out, "--overwrite")[0] == 0
    report(path, out, title="Second")
    assert "<title>Second" in out.read_text(encoding="utf-8")
    out.write_bytes(out.read_bytes().replace(b"Second", b"Edited"))
    for target, cause in ((out, "was modified"), (path, "written as .html")):
        with pytest.raises(MmfishError, match=cause):
            report(path, target)
    assert b"Edited" in out.read_bytes()


# The rendered size in CSS pixels of the smallest text in each chart.
CHART_FONT_SIZES = """() => [...document.images].map(image => {
  const svg = atob(image.currentSrc.split(",")[1]);
  const sizes = [...svg.matchAll(/font(?:-size)?: ([\\d.]+)px/g)].map(match => +match[1]);
  return Math.min(...sizes) * image.clientWidth / svg.match(/viewBox="0 0 ([\\d.]+)/)[1];
})"""


# For each visible table: whether it overflows, and whether it says so.
TABLE_HINTS = """() => [...document.querySelectorAll("section > .table")].map(table => [
  table.scrollWidth > table.clientWidth,
  getComputedStyle(table.querySelector(".scroll-hint")).visibility === "visible",
])"""


@pytest.fixture
def track_report(write_boxes, tmp_path):
    """The page of two fish that cross a line and a zone in an arena."""
    centers = np.array([104 + 100j, 704 + 300j]) + np.array([8, -8]) * np.arange(70)[:, None]
    regions = [
        {"name": MARKUP, "type": "line", "points": [[400, 0], [400, 600]]},
        {"name": "right", "type": "zone", "points": [[500, 20], [780, 200]]},
        {"name": "tank", "type": "arena", "points": [[10, 10], [790, 590]]},
    ]
    options = {"fps": 20, "regions": regions, "bin_seconds": 1}
    track(None, write_boxes(centers, [0, 1]), tmp_path / "t.csv", **options)
    report(tmp_path / "t.csv", tmp_path / "a.html")
    return tmp_path / "a.html"


def test_analysis_sections_follow_the_rows(track_report, read_page, tmp_path):
    page = read_page(tmp_path / "t.csv")
    nets = {row["Species"]: row["Net"] for row in page.get_rows("Net")}
    assert nets == {"cod": "1", "=ling": "-1", "absent": "0"}
    keys = "Mean time inside (s)", "Median latency (s)"
    assert [page.get_rows("Zone")[0][key] for key in keys] == ["1.00", "2.50"]
    assert [row["Distance (px a minute)"] for row in page.get_rows("From (s)")] == ["9,600"] * 4
    table = pd.read_csv(tmp_path / "t.csv")
    table[table["species"] == "cod"].to_csv(tmp_path / "t.csv", index=False)
    assert [row["Net"] for row in read_page(tmp_path / "t.csv").get_rows("Net")] == ["1", "0", "0"]


def assert_legible_on_phone(page, path):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(path.as_uri())
    font_sizes = page.evaluate(CHART_FONT_SIZES)
    assert len(font_sizes) > 6 and all(11 <= size <= 15 for size in font_sizes)
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 390
    page.wait_for_function(f"() => ({TABLE_HINTS})().every(([wide, hint]) => hint || !wide)")
    assert [True, True] in page.evaluate(TABLE_HINTS)


def test_charts_are_legible_and_overflowing_table_shows_hint(track_report, browser):
    page = browser.new_page()
    assert_legible_on_phone(page, track_report)
    page.set_viewport_size({"width": 1200, "height": 800})
    page.wait_for_function(f"() => ({TABLE_HINTS})().every(([wide, hint]) => !hint && !wide)")
    assert all(11 <= size <= 15 for size in page.evaluate(CHART_FONT_SIZES))
    page.close()


def test_firefox_shows_the_hint_without_scroll_timelines(track_report, tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("needs Firefox")
    (tmp_path / "profile").mkdir()
    with launch_firefox(program, tmp_path / "profile") as firefox:
        assert_legible_on_phone(firefox.new_page(), track_report)
