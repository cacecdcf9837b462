import csv
import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from rendered_board import BoardView

import mmfish
from mmfish.apis.measure import measure
from mmfish.errors import MmfishError
from mmfish.geometry.outlines import fill_outline, trace_outline
from mmfish.io.labels import write_labels
from mmfish.io.media.images import read_image, write_image
from mmfish.morphometry.camera import reorient_points, reorient_size
from mmfish.morphometry.marker import Marker
from mmfish.morphometry.row_builder import RowBuilder
from mmfish.morphometry.scale_source import ScaleSource
from mmfish.structures import Frame, LabelSet
from mmfish.synthetic import Scene, Swimmer

SIZE = 640, 480
TWO_FISH = Scene([Swimmer(200, 120, 30, 260), Swimmer(420, 350, 210, 200)], SIZE)
LENGTHS = TWO_FISH.fish.rotated_boxes[:, 2]
HALF_MM = ScaleSource.from_options(mm_per_px=0.5)


def save_mask(path, scene=TWO_FISH):
    write_image(path, (scene.instances >= 0) * np.uint8(255))
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def get_numbers(rows, column):
    return [float(row[column]) for row in rows]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "fish.csv"


@pytest.fixture
def laws(tmp_path):
    file = tmp_path / "laws.csv"
    file.write_text(
        "species,measure,unit,a,b\nPerch,total_length,cm,0.01,3\n"
        "Salmon,fork_length,cm,0.011,3\nBream,area,cm,0.2,1.5\n"
    )
    return file


def test_without_scale_sizes_are_in_pixels_and_weights_are_empty(tmp_path, out, laws):
    measure([save_mask(tmp_path / "a.png")], out, weights=laws, species="perch")
    rows = read_rows(out)
    assert get_numbers(rows, "length_px") == pytest.approx(LENGTHS, rel=0.015)
    assert get_numbers(rows, "angle_deg") == pytest.approx([30, 210], abs=2)
    assert {row[name] for row in rows for name in ("length_mm", "weight_g", "flags")} == {""}


def test_weights_use_unit_and_length_kind_of_law(tmp_path, out, laws):
    masks = [save_mask(tmp_path / "a.png")]
    measure(masks, out, scale=HALF_MM, weights=laws, species="perch")
    row = read_rows(out)[0]
    assert float(row["weight_g"]) == pytest.approx(0.01 * (float(row["length_px"]) / 20) ** 3, 1e-3)
    assert (row["length_kind"], float(row["condition_k"])) == ("total_length", 1)

    measure(masks, out, scale=HALF_MM, weights=laws, species="bream")
    row = read_rows(out)[0]
    assert float(row["weight_g"]) == pytest.approx(
        0.2 * (float(row["area_px2"]) / 400) ** 1.5, 1e-3
    )

    with pytest.raises(MmfishError, match=r"takes fork_length.*total_length"):
        measure(masks, out, scale=HALF_MM, weights=laws, species="salmon")
    with pytest.raises(MmfishError, match="No weight law is for pike"):
        measure(masks, out, scale=HALF_MM, weights=laws, species="pike")
    assert read_rows(out)[0] == row


def test_flagged_fish_are_in_table_but_excluded_from_summary(tmp_path, out):
    cut, bent = Swimmer(600, 300, 0, 200), Swimmer(200, 370, 0, 200, bend=80)
    summary = measure(
        [save_mask(tmp_path / "a.png", Scene([TWO_FISH.swimmers[0], cut, bent], SIZE))], out
    )
    rows = read_rows(out)
    assert [row["flags"].split()[-1:] for row in rows] == [[], ["bent"], ["cut"]]
    lengths = summary.sizes["fish", "length_px"]
    assert (lengths.count, lengths.mean) == (
        1,
        pytest.approx(float(rows[0]["length_px"]), abs=1e-3),
    )


def test_label_species_are_kept_and_escaped_for_spreadsheets(tmp_path, out, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, file = tmp_path / "a.jpg", tmp_path / "labels.json"
    write_image(image, TWO_FISH.pixels)
    fish = TWO_FISH.fish[[0, 1]]
    fish.categories[1] = 1
    frames = [Frame(image, *SIZE, fish, 1)]
    write_labels(LabelSet(file, TWO_FISH.skeleton, frames, ("=cod", "ling"), (1, 2)), file, "coco")
    measure([file, save_mask(tmp_path / "=1+1.png").relative_to(tmp_path)], out)
    rows = read_rows(out)
    assert [row["species"] for row in rows] == ["'=cod", "ling", "fish", "fish"]
    assert rows[2]["image"] == "'=1+1.png"


def test_marker_is_detected_in_photo_of_each_mask(tmp_path, out):
    view, directory = BoardView(25, 40), tmp_path / "set"
    outline = Scene([Swimmer(300, 290, 5, 330)]).fish
    photos = {"a": view.render_image(Marker()), "b": np.zeros((*view.size[::-1], 3), np.uint8)}
    for name, photo in photos.items():
        write_image(directory / "images" / f"{name}.jpg", photo)
        write_image(
            directory / "masks" / f"{name}.png",
            view.render_mask(outline.outlines[0][0]) * np.uint8(1),
        )
    measure([directory], out, scale=ScaleSource(marker=Marker()), draw=tmp_path / "drawn")
    with_marker, without_marker = read_rows(out)
    assert float(with_marker["length_mm"]) == pytest.approx(outline.rotated_boxes[0, 2], rel=0.005)
    assert (without_marker["length_mm"], without_marker["flags"]) == ("", "no_scale")
    drawing = read_image(tmp_path / "drawn" / "00002-b.jpg")
    assert (
        drawing[
            int(float(without_marker["head_y_px"])), int(float(without_marker["head_x_px"]))
        ].max()
        > 150
    )


def test_corrupt_file_or_photo_among_masks_does_not_affect_other_rows(tmp_path, out):
    directory = tmp_path / "day"
    content = save_mask(directory / "a.png").read_bytes()
    (directory / "b.png").write_bytes(content[: len(content) // 2])
    write_image(directory / "c.jpg", TWO_FISH.pixels)
    save_mask(directory / "d.jpg")
    command = [sys.executable, "-m", "mmfish", "measure", directory, "--masks", "--out", out]
    process = subprocess.run([*command, "--mm-per-px", "0.5"], capture_output=True, text=True)
    assert process.returncode == 1
    assert "b.png" in process.stderr
    assert "c.jpg is a photo" in process.stderr
    assert get_numbers(read_rows(out), "length_mm") == pytest.approx([*LENGTHS / 2] * 2, rel=0.015)


def test_peak_memory_is_independent_of_image_count(tmp_path, out):
    mask = save_mask(tmp_path / "a.png", Scene(TWO_FISH.swimmers[:1], SIZE))
    peaks = []
    for count in (2, 5, 50):
        tracemalloc.start()
        measure([mask] * count, out)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_outputs_cannot_be_inputs_or_inside_input_directory(tmp_path, out, laws):
    directory = save_mask(tmp_path / "day" / "a.png").parent
    with pytest.raises(MmfishError, match="also an input"):
        measure([directory], laws, weights=laws, species="perch", overwrite=True)
    with pytest.raises(MmfishError, match="next time"):
        measure([directory], out, draw=directory / "drawn")


def create_ellipse(length, center=(160, 120)):
    angles = np.radians(np.arange(0, 360, 5))
    return np.column_stack([np.cos(angles) / 2, np.sin(angles) / 8]) * length + center


def render_ellipse(length, center=(160, 120)):
    return fill_outline([create_ellipse(length, center)], 320, 240) * np.uint8(255)


def write_coco(path, outlines, species=("fish",), scales=(None,), scores=None):
    """Write `outlines` for each of `scales`; outline i has species i, repeated cyclically."""
    images, annotations = [], []
    for image_id, mm_per_px in enumerate(scales, 1):
        name = f"{image_id}.png"
        write_image(path.parent / name, render_ellipse(80))
        images.append({"id": image_id, "file_name": name, "width": 320, "height": 240})
        if mm_per_px:
            images[-1]["mm_per_px"] = mm_per_px
        for index, outline in enumerate(outlines):
            record = {"id": len(annotations), "image_id": image_id}
            record |= {"category_id": index % len(species), "segmentation": [list(outline.flat)]}
            annotations.append(record | ({"score": scores[index]} if scores else {}))
    categories = [{"id": index, "name": name} for index, name in enumerate(species)]
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return path


def test_dataframe_equals_csv_and_no_file_is_written_without_out(tmp_path, out):
    labels = write_coco(
        tmp_path / "labels.json", [create_ellipse(80), create_ellipse(60, (90, 40))], ("=cod", "NA")
    )
    files = set(tmp_path.iterdir())
    table = measure(str(labels), mm_per_px=0.5).to_dataframe()
    assert set(tmp_path.iterdir()) == files
    assert table.equals(measure([labels], str(out), mm_per_px=0.5).to_dataframe())
    assert list(table.columns) == list(read_rows(out)[0])
    assert table["length_mm"].tolist() == pytest.approx([40, 30])
    assert (table["species"].tolist(), table["flags"].tolist()) == (["=cod", "NA"], ["", ""])
    assert table["weight_g"].isna().all()


def test_loaded_model_and_its_path_give_same_rows(tmp_path, keypoint_model):
    write_image(tmp_path / "a.png", TWO_FISH.pixels)
    tables = [
        measure(tmp_path, model=model, mm_per_px=2, min_score=0.01).to_dataframe()
        for model in (keypoint_model, mmfish.load(keypoint_model))
    ]
    assert len(tables[0]) > 0
    assert tables[1]["length_mm"].tolist() == pytest.approx(2 * tables[0]["length_px"], rel=1e-3)
    assert set(tables[0]["length_kind"]) == {"head_to_tail_point"}


def test_label_scale_applies_per_image_unless_scale_is_passed(tmp_path):
    labels = write_coco(tmp_path / "labels.json", [create_ellipse(80)], scales=[0.5, 1, None])
    table = measure(labels).to_dataframe()
    assert table["length_mm"].tolist() == pytest.approx([40, 80, np.nan], nan_ok=True)
    assert table["flags"].tolist() == ["", "", "no_scale"]
    table = measure(labels, mm_per_px=2).to_dataframe()
    assert table["length_mm"].tolist() == pytest.approx([160] * 3)


def test_min_score_filters_scored_labels(tmp_path):
    outlines = [create_ellipse(80), create_ellipse(60, (90, 40))]
    labels = write_coco(tmp_path / "labels.json", outlines, scores=[0.2, 0.9])
    assert measure(labels, min_score=0.5).to_dataframe()["length_px"].tolist() == [60]
    assert measure(write_coco(labels, outlines), min_score=0.5).fish == 2


def test_labeled_outline_with_spread_fins_is_not_flagged(tmp_path):
    side = np.column_stack(
        [[0, 30, 55, 55, 82, 82, 130, 240, 300], [6, 25, 27, 72, 65, 26, 22, 9, 12]]
    )
    outline = np.vstack([side, side[::-1] * [1, -1]]) + np.array([10.0, 120.0])
    assert not measure(write_coco(tmp_path / "labels.json", [outline])).flags


def test_merged_blob_is_flagged_after_conversion_to_polygon(tmp_path):
    outlines = trace_outline(
        (render_ellipse(200, (110, 120)) | render_ellipse(200, (150, 168))) > 0
    )
    result = measure(write_coco(tmp_path / "labels.json", outlines))
    assert (result.fish, result.flags["touching"]) == (1, 1)


def test_each_tiff_page_is_measured(tmp_path):
    first, *others = (Image.fromarray(render_ellipse(length)) for length in (60, 80, 100))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others)
    table = measure(tmp_path / "stack.tif").to_dataframe()
    assert table["frame"].tolist() == [0, 1, 2]
    assert table["length_px"].tolist() == pytest.approx([60, 80, 100], abs=1)


def test_overlapping_instance_ids_give_two_touching_rows(tmp_path):
    instances = np.where(render_ellipse(200, (180, 140)), 2, render_ellipse(200) // 255)
    write_image(tmp_path / "mask.png", instances.astype(np.uint8))
    result = measure(tmp_path / "mask.png")
    assert (result.fish, result.flags["touching"]) == (2, 2)


@pytest.mark.parametrize(("orientations", "reference"), [((6, 1, 3, 2), 1), ((6, 6), 6), ((3,), 3)])
def test_board_corners_follow_exif_orientation(tmp_path, orientations, reference, caplog):
    view = BoardView(30, 20, size=(640, 480), distance_mm=900)
    mask = Image.fromarray(view.render_mask(create_ellipse(200, (200, 130))) * np.uint8(255))
    for index, orientation in enumerate(orientations):
        exif = Image.Exif()
        exif[0x0112] = orientation
        mask.save(tmp_path / f"{index}.jpg", exif=exif, quality=95)
    corners = view.project(np.array([[0.0, 0], [560, 0], [560, 400], [0, 400]]))
    corners = reorient_points(corners, 1, reference, reorient_size(view.size, 1, reference))
    table = measure(tmp_path, board=(560, 400), corners=corners).to_dataframe()
    assert table["length_mm"].tolist() == pytest.approx([200] * len(orientations), rel=0.01)
    assert ("refer to " + str(tmp_path / "1.jpg") in caplog.text) == (len(set(orientations)) > 1)


def test_fish_of_unknown_species_gets_no_weight_from_named_law(tmp_path, laws, caplog):
    laws.write_text("species,measure,unit,a,b\nPerch,total_length,cm,0.01,3\n")
    table = measure(save_mask(tmp_path / "a.png"), mm_per_px=1, weights=laws).to_dataframe()
    assert table["weight_g"].isna().all()
    assert set(table["flags"]) == {"no_weight_law"}
    assert "--species" in caplog.text


def test_species_option_names_only_fish_of_unknown_species(tmp_path, laws):
    outlines = [create_ellipse(100), create_ellipse(100, (90, 40))]
    labels = write_coco(tmp_path / "labels.json", outlines, ("cod", "Fish"))
    table = measure(labels, species="perch", mm_per_px=2, weights=laws).to_dataframe()
    assert table["species"].tolist() == ["cod", "perch"]
    assert table["weight_g"].tolist() == pytest.approx([np.nan, 80], nan_ok=True)
    with pytest.raises(MmfishError, match="names its fish cod, ling"):
        measure(write_coco(labels, outlines, ("cod", "ling")), species="perch")


def test_species_option_renames_single_class(tmp_path):
    labels = write_coco(tmp_path / "labels.json", [create_ellipse(100)], ("cod",))
    assert measure(labels, species="perch").to_dataframe()["species"].tolist() == ["perch"]


def test_summary_prints_in_legacy_console_encoding(tmp_path, out):
    labels = write_coco(tmp_path / "labels.json", [create_ellipse(80)], ("łosoś",))
    command = [sys.executable, "-m", "mmfish", "measure", labels, "--masks", "--out", out]
    environment = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    stdout = subprocess.run(command, capture_output=True, check=True, env=environment).stdout
    assert rb"\u0142oso\u015b length_px: mean 80.0, of 1 (total_length)" in stdout


def test_edited_table_is_replaced_only_with_overwrite(tmp_path, out):
    mask = save_mask(tmp_path / "a.png")
    measure(mask, out)
    out.write_bytes(out.read_bytes().replace(b",fish,,", b",cod,,"))
    with pytest.raises(MmfishError, match="modified"):
        measure(mask, out)
    assert read_rows(out)[0]["species"] == "cod"
    measure(mask, out, overwrite=True)
    assert read_rows(out)[0]["species"] == "fish"


def test_interrupted_run_keeps_rows_and_resumes(tmp_path, out, monkeypatch):
    masks = [tmp_path / f"{length}.png" for length in (60, 80, 100, 120)]
    for path in masks:
        write_image(path, render_ellipse(int(path.stem)))
    masks[0].write_bytes(b"corrupt")
    expected = measure(masks, tmp_path / "expected.csv")
    measure_frame, calls = RowBuilder.measure_frame, []

    def interrupt_third_call(builder, frame):
        calls.append(frame.entry.path)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return measure_frame(builder, frame)

    monkeypatch.setattr(RowBuilder, "measure_frame", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        measure(masks, out)
    assert len(read_rows(out)) == 2
    with pytest.raises(MmfishError, match=r"unfinished run.*\(scale\)"):
        measure(masks, out, mm_per_px=2)
    result = measure(masks, out)
    assert calls == [*masks[1:], masks[3]]
    assert out.read_bytes() == expected.path.read_bytes()
    assert (str(result), result.problems) == (str(expected), expected.problems)
