"""Reports on what `predict` and `measure` write."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mmfish.annotation.assistant import Assistant
from mmfish.annotation.request import ActionRequest
from mmfish.annotation.session import ReviewSession
from mmfish.annotation.state import ReviewState
from mmfish.apis.measure import measure
from mmfish.errors import MmfishError
from mmfish.io.media.images import write_image
from mmfish.io.results.frame_journal import JournalEntry
from mmfish.io.results.metadata import ResultMetadata, get_length_kind, guard_result
from mmfish.io.results.predictions import create_prediction_encoder
from mmfish.io.results.writer import write_results
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.structures import Fish, Problem, Skeleton
from mmfish.synthetic import Scene, Swimmer

SKELETON = Skeleton(("Snout", "fork"), head=0, tail=1)
SIZE = 300, 200
BLANK = np.zeros((200, 300, 3), np.uint8)


def make_horizontal_fish(*fish):
    """Each argument is x, y, length and species index."""
    x, y, length, species = np.array(fish, float).reshape(-1, 4).T
    points = np.stack([x + length / 2, y, x - length / 2, y], axis=1).reshape(-1, 2, 2)
    boxes = np.column_stack([x, y, length, length / 4, 0 * x])
    return Fish.create(
        points, rotated_boxes=boxes, headings=0 * x, scores=0 * x + 0.9, categories=species
    )


def write_predictions(path, entries, species=("cod", "ling"), **fields):
    metadata = ResultMetadata(
        command="predict",
        skeleton=SKELETON,
        species=list(species),
        category_ids=[3, 7],
        length_kind=get_length_kind(SKELETON),
        **fields,
    )
    with guard_result([path], "predict") as guard:
        encoder = create_prediction_encoder(path, metadata)
        list(write_results(guard, metadata, {}, lambda _: entries, encoder))
    return path


def make_entries(directory, *fish_per_photo):
    return [
        JournalEntry(directory / f"{n}.png", n, n - 1, None, SIZE, fish)
        for n, fish in enumerate(fish_per_photo, 1)
    ]


def make_measure_rows(count=6, **cells):
    return [
        {"image": f"/data/{n}.jpg", "length_px": 400, "length_mm": 100.125 + n, "flags": ""} | cells
        for n in range(count)
    ]


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_predictions_are_counted_and_sized_by_species(tmp_path, read_page, suffix):
    hidden = make_horizontal_fish((100, 50, 90, 0))
    hidden.visibility[0, 1] = 1
    first = make_horizontal_fish((100, 50, 40, 0), (200, 100, 60, 0), (150, 150, 80, 1))
    pictures = make_entries(
        tmp_path, first, make_horizontal_fish(), make_horizontal_fish((20, 50, 70, 0)), hidden
    )
    page = read_page(write_predictions(tmp_path / f"fish{suffix}", pictures))
    assert page.headline == "5 fish in 4 pictures."
    sizes = [(row["Species"], row["n"], row["Mean"]) for row in page.get_rows("Size")]
    assert sizes == [("cod", "2", "50.0"), ("ling", "1", "80.0")]
    assert {row["Flag"] for row in page.get_rows("Flag")} == {"cut", "hidden_point"}
    assert page.get_rows("Picture") == [{"Picture": "2.png"}]
    _, (cod, ling), _ = page.figures["Fish in each picture"].uris
    assert (cod.tolist(), ling.tolist()) == ([2, 0, 1, 1], [1, 0, 0, 0])
    assert {tile.unit for tile in page.tiles.values()} == {"", "px"}


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_result_without_metadata_is_read_with_warning(tmp_path, read_page, suffix):
    fish = make_horizontal_fish((100, 50, 40, 0), (200, 100, 60, 0))
    out = write_predictions(
        tmp_path / f"fish{suffix}", make_entries(tmp_path, fish, make_horizontal_fish())
    )
    Path(f"{out}.meta.json").unlink()
    page = read_page(out)
    assert page.headline == "2 fish in 1 picture."
    assert page.get_rows("Size")[0]["Mean"] == "50.0"
    assert "does not list the pictures that had no fish" in page.text


def test_untracked_video_counts_detections_not_fish(tmp_path, read_page):
    frames = [
        JournalEntry(
            tmp_path / "a.mp4",
            n + 1,
            n,
            n / 10,
            SIZE,
            make_horizontal_fish(*[(99, 99, 50 + n, 0)] * k),
            video_index=n,
        )
        for n, k in enumerate([0, 1, 1, 2, 1, 0])
    ]
    page = read_page(write_predictions(tmp_path / "fish.csv", frames))
    assert page.headline == "Usually 1 fish at once and at most 2, over 6 frames (0.600 s)."
    assert page.tiles["Mean head-to-tail length of cod"].detail == "from 5 detections"
    times, [counts], (label, _) = page.figures["Fish in each frame"].uris
    assert (label, times[-1], counts.tolist()) == ("Time (s)", 0.5, [0, 1, 1, 2, 1, 0])


@pytest.mark.parametrize(("jitter", "noun"), [(3, "detections"), (None, "fish")])
def test_image_sequence_is_distinguished_from_unrelated_photos(tmp_path, read_page, jitter, noun):
    random = np.random.default_rng(0)
    positions = random.uniform(40, 160, (8, 6, 2))
    if jitter:
        positions = positions[0] + random.normal(0, jitter, positions.shape)
    fish = [
        make_horizontal_fish(*((x, y, 30 + x / 20, 0) for x, y in instances))
        for instances in positions
    ]
    page = read_page(write_predictions(tmp_path / "fish.csv", make_entries(tmp_path, *fish)))
    detail = page.tiles["Mean head-to-tail length of cod"].detail
    assert detail.endswith(f"48 {noun}")
    assert ("interval" in detail) == (noun == "fish")


def test_means_match_measure_output(tmp_path, read_page):
    swimmers = [Swimmer(110, 60, 10, 150), Swimmer(200, 170, 190, 120), Swimmer(20, 240, 0, 160)]
    write_image(tmp_path / "a.png", (Scene(swimmers, (320, 280)).instances >= 0) * np.uint8(255))
    (tmp_path / "laws.csv").write_text("species,measure,unit,a,b\n,total_length,cm,0.01,3\n")
    out, scale = tmp_path / "fish.csv", ScaleSource.from_options(mm_per_px=2)
    measure([tmp_path / "a.png"], out, scale=scale, weights=tmp_path / "laws.csv")
    page = read_page(out)
    for label, column in (("total length", "length_mm"), ("estimated weight", "weight_g")):
        tile = page.tiles[f"Mean {label}"]
        expected = pd.read_csv(out).query("flags.isna()")[column].mean()
        assert float(tile.value) == pytest.approx(expected, abs=0.5)
        assert tile.detail.endswith("from 2 fish") and column.endswith(tile.unit)
    assert "only in the calibrated plane" in page.text
    assert "Flagged: cut" in page.figures


def test_measured_frames_without_fish_count_as_zero(tmp_path, read_page):
    mask = Scene([Swimmer(110, 60, 10, 150)], (240, 120)).mask(0) * np.uint8(255)
    pages = [Image.fromarray(mask), Image.fromarray(0 * mask)]
    pages[0].save(tmp_path / "stack.tif", save_all=True, append_images=pages[1:])
    measure([tmp_path / "stack.tif"], tmp_path / "fish.csv")
    page = read_page(tmp_path / "fish.csv")
    assert "1 of 2 frames had no fish" in page.text
    assert any(title.startswith("fish: total length") for title in page.figures)


def test_flags_exclude_fish_unless_informational(write_csv, read_page):
    rows = make_measure_rows(2) + make_measure_rows(1, length_mm=130, flags="weight_extrapolated")
    rows += make_measure_rows(1, length_mm=900, flags="Bent") + make_measure_rows(
        1, length_mm=900, flags="dead"
    )
    page = read_page(write_csv(rows))
    assert page.tiles["Mean length of unrecorded kind"].value == "110"
    assert page.tiles["Left out of the sizes"].value == "40%"
    assert page.tiles["Fish found"].value == "5"


def test_length_kinds_are_not_pooled(write_csv, read_page):
    rows = make_measure_rows(3, length_kind="fork_length") + make_measure_rows(
        2, length_kind="total_length"
    )
    sizes = [(row["Size"], row["n"]) for row in read_page(write_csv(rows)).get_rows("Size")]
    assert sizes == [("Fork length (mm)", "3"), ("Total length (mm)", "2")]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace(",", ";").replace(".125", ",125").replace(".5", ",5"),
        lambda text: f"Harvest\n\n{text.replace('length_mm', 'Length (mm)')}\nTotal,,615\n",
        lambda text: text.replace(",\n", ",NA\n"),
        lambda text: text.replace("cod", "Cod", 1),
        lambda text: f"{text}{text.splitlines()[0]}\n,,,,\n".replace(",", " \t "),
        lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1]]),
    ],
    ids=[
        "decimal commas",
        "title and total",
        "from R",
        "retyped",
        "tabs and repeated header",
        "sorted",
    ],
)
def test_resaved_table_gives_same_page(write_csv, read_page, resave):
    path = write_csv([{"species": "cod"} | row for row in make_measure_rows(length_px=400.5)])
    before = read_page(path)
    path.write_text(resave(path.read_text()), encoding="utf-8")
    after = read_page(path)
    assert (after.text, after.tiles, after.tables) == (before.text, before.tiles, before.tables)


def test_image_filtered_from_table_is_not_counted_as_empty(tmp_path, write_csv, read_page):
    fish = make_horizontal_fish((100, 50, 40, 0))
    out = write_predictions(
        tmp_path / "fish.csv", make_entries(tmp_path, fish, fish, make_horizontal_fish())
    )
    page = read_page(write_csv(list(csv.DictReader(out.read_text().splitlines()))[:1]))
    assert page.headline == "1 fish in 2 pictures."
    assert "it has 1 row where mmfish wrote 2" in page.text


def test_example_requires_recorded_directory_and_size(tmp_path, read_page):
    entries = make_entries(Path("/moved/a"), make_horizontal_fish((100, 50, 40, 0)))
    out = write_predictions(tmp_path / "fish.csv", entries)
    write_image(tmp_path / "other" / "1.png", BLANK)
    assert not read_page(out).figures
    write_image(tmp_path / "a" / "1.png", BLANK[:100])
    assert not read_page(out).figures
    write_image(tmp_path / "a" / "1.png", BLANK)
    assert list(read_page(out).figures) == ["cod: head-to-tail length 40.0 px"]
    assert not read_page(out, with_images=False).figures


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "species,weight\ncod,3\n", "needs the columns image"),
        ("a.csv", "", "needs the columns image"),
        ("a.csv", "image,length_mm\na.jpg,long\n", "column length_mm: 'long' is not a number"),
        ("a.csv", 'image,length_mm\na.jpg,"1,234"\n', "decimals or thousands"),
        ("a.csv", "image,length_mm\na.jpg,inf\n", "too large"),
        ("a.csv", "image,length_mm,length_mm\na.jpg,1,2\n", "two columns named length_mm"),
        ("a.csv", "image,length_mm\na.jpg,1\n,2\n", "row with no image"),
        ("a.csv", "image,frame,length_mm\na.mp4,1.5,1\n", "1.5 is not a frame number"),
        ("a.csv", "image,frame,track_id,length_px\na,0,1,5\nb,0,1,5\n", "track 1 twice in frame 0"),
        ("a.csv", "track_id,first_frame\n1,0\n", "is a summary"),
        ("a.json", json.dumps({"images": []}), "not a list of results"),
        ("a.json", json.dumps([{"image_id": 1}]), "not a list of results"),
        ("a.csv", "image,length_mm\na.jpg,1\nby the pier\n", "'by the pier' has no numbers"),
        ("a.csv", "image,length_mm\na.jpg,1,5\n", "more cells than the header"),
        ("a.csv", "image,length_mm\na.jpg,1\nb.jpg,1,5,5\n", "more cells than the header"),
        ("a.xlsx", "", "give the .csv or .json"),
    ],
)
def test_invalid_result_error_names_file_and_cause(tmp_path, read_page, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(MmfishError, match=f"{name}.*{cause}"):
        read_page(tmp_path / name)


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [([], "not valid"), ({"images": [3]}, "not valid"), ({"format_version": 99}, "newer")],
)
def test_invalid_metadata_is_rejected(write_csv, read_page, metadata, cause):
    path = write_csv(make_measure_rows())
    Path(f"{path}.meta.json").write_text(json.dumps(metadata))
    with pytest.raises(MmfishError, match=f"meta.json .*{cause}"):
        read_page(path)


def test_videos_with_same_file_name_get_distinct_names(tmp_path, read_page):
    fish = make_horizontal_fish((100, 50, 40, 0))
    paths = [Path(f"/private/site{n}/GOPR0001.avi") for n in range(120)] + [Path("/private/b.avi")]
    entries = [
        JournalEntry(path, n, 0, 0, SIZE, fish, video_index=0) for n, path in enumerate(paths)
    ]
    entries.append(Problem("Cannot read /private/site120/GOPR0001.avi: it is damaged."))
    page = read_page(write_predictions(tmp_path / "fish.csv", entries))
    expected = ["b.avi", *(f"site{n}/GOPR0001.avi" for n in range(120))]
    assert [row["Recording"] for row in page.get_rows("Recording")] == expected
    assert page.tables[-1].rows == [["site120/GOPR0001.avi: it is damaged."]]


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_formula_like_names_are_shown_unchanged(tmp_path, read_page, suffix):
    entries = make_entries(Path("=1+1"), make_horizontal_fish((100, 50, 40, 0), (99, 99, 40, 1)))
    page = read_page(write_predictions(tmp_path / f"fish{suffix}", entries, ("=A1", "-2")))
    assert page.headline == "2 fish in 1 picture."
    assert {row["Species"] for row in page.get_rows("Size")} == {"=A1", "-2"}


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_saved_review_changes_counts_and_sizes(tmp_path, read_page, suffix):
    fish = make_horizontal_fish((100, 50, 40, 0), (200, 100, 60, 0), (150, 150, 80, 0))
    entries = make_entries(tmp_path, fish, fish, fish, fish[:1], fish[:1])
    for entry in entries:
        write_image(entry.path, BLANK)
    out = write_predictions(tmp_path / f"fish{suffix}", entries)
    state = ReviewState(out)
    session = ReviewSession(state, Assistant(state, None, None, minutes=1))
    assert "review" not in read_page(out).text
    positions = {session.get_frame(position).id: position for position in range(5)}
    for image_id, action, values in [
        (1, "remove", {"fish": 2}),
        (1, "move", {"fish": 0, "point": 0, "to": (150.0, 50.0)}),
        (1, "species", {"fish": 1, "species": 1}),
        (2, "discard", {}),
        (4, "remove", {"fish": 0}),
        (5, "accept", {}),
    ]:
        shown = session.apply_action(ActionRequest("show", positions[image_id]))
        ids = {
            "fish": [instance["id"] for instance in shown["fish"]],
            "point": shown["skeleton"]["ids"],
            "species": shown["species_ids"],
        }
        values |= {name: ids[name][values[name]] for name in values.keys() & ids.keys()}
        session.apply_action(
            ActionRequest(action, positions[image_id], revision=shown["revision"], **values)
        )
    session.state.log.close()
    page = read_page(out)
    assert page.headline == "6 fish in 4 pictures."
    sizes = [(row["Species"], row["n"], row["Mean"]) for row in page.get_rows("Size")]
    assert sizes == [("cod", "5", "58.0"), ("ling", "1", "60.0")]  # 70, 40, 60, 80 and 40 px
    assert page.get_rows("Picture") == [{"Picture": "4.png"}]
    assert "corrects 2 and discards 1" in page.text and "edited" not in page.text
