"""Reports on what `track` writes."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mmfish.apis.report import report
from mmfish.apis.track import track
from mmfish.io.labels import write_labels
from mmfish.io.media.images import write_image
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.structures import Frame, LabelSet
from mmfish.synthetic import render_clip

CLIP = render_clip((480, 360), count=3, length=(40, 70), frames=45, seed=1)


@pytest.fixture(scope="module")
def track_directory(tmp_path_factory):
    """Track the clip's ground-truth keypoints. All frames share one image file."""
    directory = tmp_path_factory.mktemp("track_directory")
    frames = [
        Frame(directory / f"{n}.png", *CLIP.size, scene.fish, n + 1) for n, scene in enumerate(CLIP)
    ]
    write_image(frames[0].path, CLIP[0].pixels)
    for frame in frames[1:]:
        frame.path.hardlink_to(frames[0].path)
    write_labels(LabelSet(directory, CLIP[0].skeleton, frames), directory / "points.json", "coco")
    outs, scale = (
        [directory / "run/tracks.json", directory / "run/tracks.csv"],
        ScaleSource.from_options(0.5),
    )
    track(None, directory / "points.json", outs, fps=CLIP.fps, scale=scale, appearance=False)
    return directory / "run"


def get_track_column(page, name):
    return sorted(float(row[name]) for row in page.get_rows("Track"))


def make_track_rows(track_id, frames, length, **cells):
    return [
        {"image": "a.mp4", "frame": frame, "track_id": track_id, "x_px": 9 * track_id, "y_px": 5}
        | {"length_px": length, "speed_bl_frame": 0.1, "flags": "", **cells}
        for frame in frames
    ]


@pytest.mark.parametrize("name", ["tracks.csv", "tracks.json"])
def test_track_statistics_match_ground_truth(track_directory, read_page, name):
    page = read_page(track_directory / name)
    assert page.headline == "3 fish tracked over 45 frames (1.50 s)."
    assert get_track_column(page, "Midline length (mm)") == pytest.approx(
        np.sort(CLIP.lengths) / 2, rel=0.04
    )
    assert get_track_column(page, "Speed (mm/s)") == pytest.approx(
        np.sort(CLIP.speeds) / 2, rel=0.04
    )
    assert page.tiles["Mean midline length"].detail.endswith("from 3 tracks")
    assert {"Trajectories", "Occupancy", "Polarisation", "Nearest neighbour"} <= set(page.figures)
    points, size, *_ = page.figures["Trajectories"].uris
    first_rows = points.groupby("track_id").first()
    starts = sorted(first_rows["x_px"] + 1j * first_rows["y_px"], key=abs)
    expected = sorted((complex(fish.x, fish.y) for fish in CLIP.frames[0]), key=abs)
    assert starts == pytest.approx(expected, abs=3) and tuple(size) == CLIP.size


def test_track_page_embeds_charts_and_images(track_directory, tmp_path):
    assert report(track_directory / "tracks.csv", tmp_path / "a.html").startswith("3 fish tracked")
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert page.count("data:image/svg+xml") >= 8 and page.count("data:image/jpeg") >= 4
    assert track_directory.parent.name not in page


def test_rows_alone_give_values_of_per_track_table(track_directory, tmp_path, read_page):
    page = read_page(Path(shutil.copy(track_directory / "tracks.csv", tmp_path)))
    expected = pd.read_csv(track_directory / "tracks.json.fish.csv")
    [length_header] = (name for name in page.get_rows("Track")[0] if name.endswith("(mm)"))
    for header, column in [
        (length_header, "length_mm"),
        ("Speed (body lengths/s)", "speed_bl_s"),
        ("Turning (°/s)", "turn_deg_s"),
        ("Tail beat (Hz)", "tail_beat_hz"),
    ]:
        assert get_track_column(page, header) == pytest.approx(sorted(expected[column]), rel=0.02)


def test_corrected_rows_change_lengths_and_group_statistics(track_directory, tmp_path, read_page):
    shutil.copytree(track_directory, tmp_path, dirs_exist_ok=True)
    path = tmp_path / "tracks.csv"
    assert "disagree" not in read_page(path).text
    corrections = {"length_px": 120.0, "length_mm": 60.0, "speed_px_s": 30.0, "angle_deg": 90.0}
    pd.read_csv(path).assign(**corrections).to_csv(path, index=False)
    page = read_page(path)
    assert page.tiles["Mean midline length"].value == "60.00"
    assert get_track_column(page, "Midline length (mm)") == [60, 60, 60]
    assert get_track_column(page, "Speed (body lengths/s)") == [0.25, 0.25, 0.25]
    np.testing.assert_allclose(page.figures["Speed"].uris[1], 0.25)
    assert float(page.tiles["Mean polarisation"].value) == 1
    assert "tracks.json.fish.csv disagree with the rows for 3 tracks" in page.text


def test_tail_beat_found_in_one_percent_of_rows_is_not_reported(write_csv, read_page):
    rows = make_track_rows(1, range(200), 50) + make_track_rows(2, range(200), 50, tail_beat_hz=3)
    rows[0]["tail_beat_hz"] = rows[1]["tail_beat_hz"] = 1.46
    page = read_page(write_csv([row | {"time_s": row["frame"] / 25} for row in rows]))
    assert [row["Tail beat (Hz)"] for row in page.get_rows("Track")] == ["\N{EN DASH}", "3.00"]
    assert [(row["n"], float(row["Mean"])) for row in page.get_rows("Measure")] == [("1", 3)]


def test_deleted_track_is_removed_from_all_statistics(
    track_directory, tmp_path, write_csv, read_page
):
    shutil.copytree(track_directory, tmp_path, dirs_exist_ok=True)
    rows = csv.DictReader((track_directory / "tracks.csv").read_text().splitlines())
    page = read_page(write_csv([row for row in rows if row["track_id"] != "2"], "tracks.csv"))
    assert get_track_column(page, "Track") == [1, 3]
    headings = pd.read_csv(tmp_path / "tracks.csv").pivot(index="frame", columns="track_id")[
        "angle_deg"
    ]
    expected = np.abs(np.cos(np.radians(headings[1] - headings[3]) / 2))
    _, [polarisation], _ = page.figures["Polarisation"].uris
    np.testing.assert_allclose(polarisation, expected, atol=1e-6)


def test_track_counts_once_with_length_of_unflagged_rows(write_csv, read_page):
    rows = (
        make_track_rows(1, range(90), 100)
        + make_track_rows(2, range(4), 40)
        + make_track_rows(2, range(4, 20), 9, flags="cut")
    )
    page = read_page(write_csv(rows + make_track_rows(3, range(20), 500, flags="touching")))
    length = page.tiles["Mean length of unrecorded kind"]
    assert (length.value, length.unit) == ("70.0", "px")
    assert length.detail.endswith("from 2 tracks")
    assert page.tiles["Mean speed"].unit == "body lengths/frame"
    assert page.get_rows("Flag")[0]["Flag"] == "no_whole_frame"


def test_track_fragments_do_not_narrow_interval(write_csv, read_page):
    def get_interval_width(fragment_count, **start):
        rows = []
        for number in range(4 * fragment_count):
            first, length = number // 4 * 10, 40 + number % 4 * 10
            rows += make_track_rows(number + 1, [first], length, **start)
            rows += make_track_rows(number + 1, range(first + 1, first + 10), length)
        [size] = read_page(write_csv(rows)).get_rows("Size")
        return np.ptp([float(end) for end in size["95% interval of the mean"].split(" to ")])

    assert get_interval_width(10) > 0.8 * get_interval_width(1)
    assert get_interval_width(10, flags="cut") < 0.3 * get_interval_width(
        1
    )  # these swam in, and are other fish


@pytest.mark.parametrize("table", ["tracks.csv", "tracks.json.fish.csv"])
def test_user_flag_excludes_track(track_directory, tmp_path, write_csv, read_page, table):
    shutil.copytree(track_directory, tmp_path, dirs_exist_ok=True)
    rows = csv.DictReader((track_directory / table).read_text().splitlines())
    write_csv([row | {"flags": "dead"} if row["track_id"] == "2" else row for row in rows], table)
    page = read_page(tmp_path / "tracks.csv")
    assert page.tiles["Mean midline length"].detail.endswith("from 2 tracks")


def test_incomplete_run_warns_and_includes_open_tracks(track_directory, tmp_path, read_page):
    shutil.copytree(track_directory, tmp_path, dirs_exist_ok=True)
    fish, meta = (tmp_path / f"tracks.json.{end}" for end in ("fish.csv", "meta.json"))
    fish.write_text(fish.read_text().splitlines()[0])
    meta.write_text(meta.read_text().replace('"complete":true', '"complete":false'))
    page = read_page(tmp_path / "tracks.csv")
    assert "had not finished" in page.text and get_track_column(page, "Track") == [1, 2, 3]


def test_track_gets_majority_species(write_csv, read_page):
    rows = make_track_rows(1, [0], 50, species="ling") + make_track_rows(
        1, [1, 2], 50, species="cod"
    )
    page = read_page(write_csv(rows + make_track_rows(2, [0, 1], 80, species="ling")))
    most = {row["Species"]: row["Most at once"] for row in page.get_rows("Most at once")}
    assert most == {"cod": "1", "ling": "1"}
    assert page.tiles["Mean length of unrecorded kind of cod"].value == "50.0"
