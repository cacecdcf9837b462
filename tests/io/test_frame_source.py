import json
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image

from mmfish.errors import MmfishError
from mmfish.io.frame_source import FrameSource, open_sequence
from mmfish.io.media import frames as frames_module
from mmfish.io.media.images import write_image
from mmfish.structures import Problem


def write_images(directory, *names):
    for name in names:
        write_image(directory / name, np.zeros((4, 6, 3), np.uint8))


def write_video(path, frame_count=5):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=25, width=64, height=48)
        for index in range(frame_count):
            pixels = np.full((48, 64, 3), 20 * index, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


def write_stack(path, levels):
    first, *others = (Image.new("L", (6, 4), level) for level in levels)
    first.save(path, save_all=True, append_images=others)


def write_coco(path, names_by_id):
    images = [{"id": image_id, "file_name": name} for image_id, name in names_by_id.items()]
    annotations = [{"image_id": images[0]["id"], "bbox": [0, 0, 2, 2]}]
    path.write_text(json.dumps({"images": images, "annotations": annotations}))
    return path


def read_all(inputs, **options):
    return list(FrameSource(inputs).iter_frames(**options))


def test_directory_is_in_natural_order_without_masks_or_hidden_files(tmp_path, caplog):
    write_images(tmp_path, "images/f10.JPG", "images/f9.png", "images/._f9.png", "masks/f9.png")
    (tmp_path / "images/f9b.jpg").write_text("not an image")
    (tmp_path / "labels.json").write_text("{ never opened")
    (tmp_path / "images/phone.avif").write_bytes(b"\0\0\0\x18ftypavif")
    first, damaged, last, avif = read_all(str(tmp_path))
    assert [(frame.path.name, frame.id) for frame in (first, last)] == [
        ("f9.png", 1),
        ("f10.JPG", 3),
    ]
    assert "f9b.jpg" in damaged and damaged.path.name == "f9b.jpg"
    assert "AVIF is not supported" in avif
    assert not caplog.records


def test_camera_formats_are_read_and_unknown_files_are_reported(tmp_path, caplog):
    for name in ("a.mp4", "b.m2ts", "c.ts", "d.h264"):
        write_video(tmp_path / name)
    (tmp_path / "e.cine").write_bytes(b"CI")
    assert [frame.id for frame in read_all(tmp_path)] == list(range(1, 21))
    assert "Skipped 1 file" in caplog.text and "e.cine" in caplog.text


def test_label_file_keeps_its_image_ids(tmp_path):
    write_images(tmp_path, "a.png", "b.png")
    labels = write_coco(tmp_path / "labels.json", {7: "a.png", 0: "b.png", 3: "gone.png"})
    first, second, missing = read_all(labels)
    assert (first.id, second.id) == (7, 0)
    assert "gone.png" in missing
    items = read_all([labels, labels, tmp_path])
    assert len({item.id for item in items if not isinstance(item, Problem)}) == 6


def test_missing_input_is_refused_before_decoding(tmp_path):
    write_images(tmp_path, "a.png")
    with pytest.raises(MmfishError, match=r"b\.png does not exist"):
        FrameSource([tmp_path / "a.png", tmp_path / "b.png"])


def test_every_cursor_resumes_with_the_same_frames_and_ids(tmp_path, monkeypatch):
    write_images(tmp_path, "a.png", "e.png")
    write_video(tmp_path / "b.mp4")
    write_stack(tmp_path / "c.tif", [10, 20, 30])
    write_video(tmp_path / "d.mkv", 2)
    inputs = [tmp_path, write_coco(tmp_path / "labels.json", {9: "a.png", 4: "e.png"})]
    frames = read_all(inputs)
    assert len({frame.id for frame in frames}) == len(frames) == 14

    def summarize_frames(frames):
        return [(f.path, f.id, f.video_index, f.seconds, f.pixels.sum(), f.cursor) for f in frames]

    for count, frame in enumerate(frames, 1):
        cursor = json.loads(json.dumps(frame.cursor))
        assert summarize_frames(read_all(inputs, after=cursor)) == summarize_frames(frames[count:])

    decoded_paths = []
    monkeypatch.setattr(
        frames_module,
        "read_image",
        lambda path, page: decoded_paths.append(path) or frames[0].pixels,
    )
    read_all(inputs, after=frames[-2].cursor)
    assert decoded_paths == [tmp_path / "e.png"]


def test_signature_changes_with_an_image_of_a_label_file(tmp_path):
    write_images(tmp_path, "a.png")
    labels = write_coco(tmp_path / "labels.json", {1: "a.png"})
    signature = FrameSource(labels).compute_signature()
    assert FrameSource(labels).compute_signature() == signature
    write_image(tmp_path / "a.png", np.arange(24, dtype=np.uint8).reshape(4, 6))
    assert FrameSource(labels).compute_signature() != signature


def test_tiff_stack_is_one_sequence(tmp_path):
    write_stack(tmp_path / "stack.tif", [10, 20, 30])
    frames = list(open_sequence(tmp_path / "stack.tif").iter_frames(after=0))
    assert [(frame.index, frame.video_index, frame.pixels.max()) for frame in frames] == [
        (1, 1, 20),
        (2, 2, 30),
    ]


def test_truncated_tiff_stack_yields_its_pages_and_a_problem(tmp_path):
    path = tmp_path / "stack.tif"
    write_stack(path, [10, 20, 30, 40])
    path.write_bytes(path.read_bytes()[: int(0.6 * path.stat().st_size)])
    *frames, problem = read_all(path)
    assert [frame.pixels.max() for frame in frames] == [10, 20]
    assert "cut short" in problem


def test_sequence_of_several_clips_is_refused(tmp_path):
    write_images(tmp_path, "left/1.png", "right/1.png")
    with pytest.raises(MmfishError, match="holds several clips"):
        open_sequence(tmp_path)
    write_video(tmp_path / "tank.mp4")
    with pytest.raises(MmfishError, match="holds videos"):
        open_sequence(tmp_path)


def test_reading_images_imports_no_heavy_module(tmp_path):
    write_images(tmp_path, "a.jpg")
    code = (
        "import sys; from mmfish.io.frame_source import FrameSource;"
        "[_] = FrameSource(sys.argv[1]).iter_frames(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert {"av", "scipy", "yaml", "torch", "pillow_heif", "mmfish.io.labels"}.isdisjoint(modules)
