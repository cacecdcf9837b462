import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

from mmfish.errors import MmfishError
from mmfish.io.media.frames import read_frame
from mmfish.io.media.images import (
    orient_points,
    read_image,
    read_image_size,
    read_index_image,
    read_orientation,
    unorient_points,
    write_image,
)
from mmfish.structures import Fish, Frame

ROWS, COLUMNS = np.mgrid[:32, :48]
RGB = np.dstack([COLUMNS * 5, ROWS * 8, 255 - COLUMNS * 2]).astype(np.uint8)
GRAY = RGB[..., 2]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    path, image = tmp_path / f"fish{suffix}", Image.fromarray(RGB)
    exif = image.getexif()
    exif[0x0112] = orientation
    image.save(path, exif=exif, **({} if suffix == ".tif" else {"quality": 98}))
    expected = np.array(ImageOps.exif_transpose(image))
    assert read_image_size(path) == expected.shape[1::-1]
    assert abs(read_image(path).astype(int) - expected).mean() < 3
    assert read_orientation(path) == orientation


@pytest.mark.parametrize("orientation", range(1, 9))
def test_points_are_oriented_like_pixels(orientation):
    image = Image.new("L", (48, 32))
    image.putpixel((5, 9), 255)
    image.getexif()[0x0112] = orientation
    upright = ImageOps.exif_transpose(image)
    expected = np.argwhere(np.array(upright))[:, ::-1] + 0.5
    assert (
        orient_points(np.array([[5.5, 9.5]]), orientation, (48, 32)).tolist() == expected.tolist()
    )
    assert unorient_points(expected, orientation, upright.size).tolist() == [[5.5, 9.5]]


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
def test_heic_photo_is_read_upright(tmp_path, orientation):
    path, image = tmp_path / "IMG_0001.HEIC", Image.fromarray(RGB)
    exif = image.getexif()
    exif[0x0112] = orientation
    pillow_heif.from_bytes("RGB", image.size, image.tobytes()).save(
        path, quality=98, exif=exif.tobytes()
    )
    expected = np.array(ImageOps.exif_transpose(image))
    assert read_image_size(path) == expected.shape[1::-1]
    assert abs(read_image(path).astype(int) - expected).mean() < 3
    assert read_orientation(path) == orientation
    assert "HEIF" not in Image.OPEN

    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(MmfishError, match=r"IMG_0001.*damaged"):
        read_image(path)


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "P", "CMYK"])
def test_color_modes_give_same_pixels(tmp_path, mode):
    path = tmp_path / ("ørret 鱼.JPG" if mode == "CMYK" else "ørret 鱼.PNG")
    image = Image.fromarray(RGB).convert(mode)
    image.save(path, quality=98)
    assert abs(read_image(path).astype(int) - np.array(image.convert("RGB"))).mean() < 2


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_deep_image_is_scaled_by_used_bits(tmp_path, bits, suffix):
    path = tmp_path / f"deep{suffix}"
    cv2.imwrite(str(path), np.rint(GRAY / 255 * (2**bits - 1)).astype(np.uint16))
    assert np.array_equal(read_image(path), np.dstack([GRAY] * 3))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.7])
def test_truncated_image_is_refused(tmp_path, suffix, fraction):
    path = tmp_path / f"cut{suffix}"
    write_image(path, np.random.default_rng(0).integers(0, 255, (99, 99, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(MmfishError, match=r"cut\..*damaged"):
        read_image(path)


def test_jpeg_with_trailing_data_is_read(tmp_path):
    write_image(tmp_path / "plain.jpg", RGB)
    (tmp_path / "motion.jpg").write_bytes((tmp_path / "plain.jpg").read_bytes() + b"ftyp\xff\xda")
    assert np.array_equal(read_image(tmp_path / "motion.jpg"), read_image(tmp_path / "plain.jpg"))


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_decompression_bomb_is_refused_from_header(tmp_path, side):
    path = tmp_path / "bomb.png"
    write_image(path, GRAY)
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(MmfishError, match="million pixels"):
        read_image(path)


def test_size_mismatch_names_file(tmp_path):
    write_image(tmp_path / "turned.png", RGB)
    with pytest.raises(MmfishError, match=r"turned\.png is 48x32.*32x48.*EXIF"):
        read_frame(Frame(tmp_path / "turned.png", 32, 48, Fish.create_empty(0), 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("white_level", [1, 255])
@pytest.mark.parametrize("pixels", [GRAY, RGB], ids=["gray", "color"])
def test_float_tiff_is_read(tmp_path, capfd, dtype, white_level, pixels):
    values = (pixels / 255 * white_level).astype(dtype)
    values[0, :2] = np.full_like(values[0, 0], np.nan), np.full_like(values[0, 0], -white_level)
    cv2.imwrite(str(tmp_path / "tank.tif"), values, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    expected = np.dstack([pixels] * 3) if pixels.ndim == 2 else pixels[..., ::-1].copy()
    expected[0, :2] = 0
    assert np.array_equal(read_image(tmp_path / "tank.tif"), expected)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("max_opencv_bytes", [2**31 - 1, 0], ids=["small file", "large file"])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}], ids=["raw", "LZW", "BigTIFF"]
)
def test_tiff_stack_pages_share_one_bit_depth(tmp_path, monkeypatch, options, max_opencv_bytes):
    monkeypatch.setattr("mmfish.io.media.images._MAX_OPENCV_BYTES", max_opencv_bytes)
    first, *others = (Image.new("I;16", (8, 6), level) for level in (200, 1000, 4095))
    first.save(tmp_path / "stack.tif", save_all=True, append_images=others, **options)
    levels = [read_image(tmp_path / "stack.tif", page).max() for page in (2, 0, 1)]
    assert levels == [255, 12, 62]
    with pytest.raises(MmfishError, match="has no page 3"):
        read_image(tmp_path / "stack.tif", 3)


def test_imagej_stack_without_page_directories_is_refused(tmp_path):
    Image.fromarray(GRAY).save(tmp_path / "stack.tif", description="ImageJ=1.54\nimages=900\n")
    with pytest.raises(MmfishError, match="declares 900 images but indexes 1"):
        read_image(tmp_path / "stack.tif")


@pytest.mark.parametrize("bright_index", [0, 1, 39])
@pytest.mark.parametrize("bright_size", [1, 6], ids=["hot pixel", "highlight"])
def test_image_sequence_has_one_bit_depth(tmp_path, bright_index, bright_size):
    for index in range(40):
        pixels = np.full((32, 48), 3200, np.uint16)
        if index == bright_index:
            pixels[8 : 8 + bright_size, 8 : 8 + bright_size] = 4096
        cv2.imwrite(str(tmp_path / f"frame_{index:02d}.png"), pixels)
    levels = {read_image(path)[0, 0, 0] for path in tmp_path.iterdir()}
    assert levels == {199} if bright_size == 1 else len(levels) == 1


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["P", "I;16", "RGB"])
def test_index_image_keeps_stored_values(tmp_path, suffix, mode):
    values = {"P": GRAY % 3, "I;16": GRAY.astype(np.uint16) * 9, "RGB": RGB}[mode]
    image = Image.fromarray(values)
    if mode == "P":
        image.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    image.save(tmp_path / f"mask{suffix}")
    assert np.array_equal(read_index_image(tmp_path / f"mask{suffix}"), values)
