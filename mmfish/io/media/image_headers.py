"""The size, orientation and pages of an image file, read without decoding its pixels."""

from __future__ import annotations

import re
import struct
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

from PIL import (
    BmpImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    WebPImagePlugin,
)
from PIL.ExifTags import Base as Tag

from mmfish.errors import MmfishError

MAX_PIXELS = 160_000_000  # 480 MB as RGB; admits a 150-megapixel camera, but no decompression bomb

# Image.open would apply Pillow's lower pixel limit, which can only be changed globally.
_PILLOW_READERS = (
    JpegImagePlugin.JpegImageFile,
    PngImagePlugin.PngImageFile,
    BmpImagePlugin.BmpImageFile,
    PpmImagePlugin.PpmImageFile,
    WebPImagePlugin.WebPImageFile,
)
# What Pillow and libheif raise for a damaged file.
DECODER_ERRORS = OSError, SyntaxError, ValueError, EOFError, RuntimeError, IndexError, struct.error
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # "+" marks BigTIFF
_THUMBNAIL_OR_MASK_TYPES = (1, 3, 4, 5, 6, 7)  # values of TIFF's NewSubfileType


class ImageHeader(NamedTuple):
    """One image, or one page of a TIFF stack."""

    stored_size: tuple[int, int]  # width and height before the orientation is applied
    orientation: int  # EXIF orientation, 1 to 8
    format: Literal["tiff", "heif", "palette", "other"]
    file_header: bytes = b""  # a TIFF header that makes this page the first one


def read_headers(path: Path) -> list[ImageHeader]:
    """Read the header of each page. Raise MmfishError for a damaged or oversized image."""
    try:
        with path.open("rb") as file:
            signature = file.read(16)
            if signature.startswith(_TIFF_SIGNATURES):
                status = path.stat()
                return _read_tiff_headers(path, signature, status.st_size, status.st_mtime_ns)
            if signature[4:12] == b"ftypavif":
                raise MmfishError(f"Cannot read {path}: AVIF is not supported. Save it as a JPEG.")
            is_heif = signature[4:8] == b"ftyp"
            header = _read_heif_header(path) if is_heif else _read_pillow_header(file)
    except DECODER_ERRORS as error:
        cause = getattr(error, "strerror", None) or "it is not an image, or it is damaged"
        raise MmfishError(f"Cannot read {path}: {cause}.") from error
    check_pixel_count(path, header.stored_size)
    return [header]


def check_pixel_count(path: Path, size: tuple[int, int]) -> None:
    """Reject a frame of more than MAX_PIXELS before it is decoded."""
    if size[0] * size[1] > MAX_PIXELS:
        raise MmfishError(f"{path} has more than {MAX_PIXELS // 10**6} million pixels in a frame.")


def _read_pillow_header(file: BinaryIO) -> ImageHeader:
    for reader in _PILLOW_READERS:
        file.seek(0)
        try:
            image = reader(file)
        except SyntaxError:
            continue
        exif = Image.Exif()  # getexif() would decode a whole PNG
        with suppress(SyntaxError, struct.error):  # viewers ignore damaged metadata
            exif.load(image.info.get("exif", b""))
        orientation = _validate_orientation(exif.get(Tag.Orientation))
        return ImageHeader(image.size, orientation, "palette" if image.mode == "P" else "other")
    raise ValueError("unknown image format")


def _read_heif_header(path: Path) -> ImageHeader:
    import pillow_heif

    image = pillow_heif.open_heif(path)  # its size is already upright
    orientation = _validate_orientation(pillow_heif.set_orientation(dict(image.info)))
    return ImageHeader(image.size[::-1] if orientation >= 5 else image.size, orientation, "heif")


@lru_cache(maxsize=16)
def _read_tiff_headers(
    path: Path, signature: bytes, byte_count: int, modified_ns: int
) -> list[ImageHeader]:
    """Parse the directories directly: Pillow cannot open float RGB or float64 images."""
    from PIL import TiffImagePlugin

    offset_size = 8 if b"+" in signature[:4] else 4
    byte_order: Literal["little", "big"] = "little" if signature[:2] == b"II" else "big"
    tags = TiffImagePlugin.ImageFileDirectory_v2(signature[: 2 * offset_size])
    headers: list[ImageHeader] = []
    offset, visited_offsets, declared_count = tags.next, {0}, 1
    count_size, entry_size = (8, 20) if offset_size == 8 else (2, 12)
    with path.open("rb") as file:
        while offset not in visited_offsets:
            visited_offsets.add(offset)
            file_header = signature[:offset_size] + offset.to_bytes(offset_size, byte_order)
            file.seek(min(offset, byte_count))
            entry_count = int.from_bytes(file.read(count_size), byte_order)
            width = height = None
            if offset + count_size + entry_count * entry_size + offset_size <= byte_count:
                file.seek(offset)
                tags.load(file)
                width, height = tags.get(Tag.ImageWidth), tags.get(Tag.ImageLength)
            if not (isinstance(width, int) and isinstance(height, int)):
                # The earlier pages stay readable, and decoding this one reports the damage.
                headers += [header._replace(file_header=file_header) for header in headers[-1:]]
                break
            check_pixel_count(path, (width, height))
            description = str(tags.get(Tag.ImageDescription))
            if match := re.match(r"ImageJ=.*?\bimages=(\d+)", description, re.DOTALL):
                declared_count = int(match[1])
            if tags.get(Tag.NewSubfileType) not in _THUMBNAIL_OR_MASK_TYPES:
                orientation = _validate_orientation(tags.get(Tag.Orientation))
                is_palette = tags.get(Tag.PhotometricInterpretation) == 3
                headers.append(
                    ImageHeader(
                        (width, height),
                        orientation,
                        "palette" if is_palette else "tiff",
                        file_header,
                    )
                )
            offset = tags.next
    if not headers:
        raise ValueError("no full-resolution page")
    if declared_count > len(headers) == 1:
        raise MmfishError(
            f"Cannot read {path}: it declares {declared_count} images but indexes {len(headers)}, "
            "as ImageJ stacks above 4 GB do. Save it as an image sequence or an OME-TIFF."
        )
    return headers


def _validate_orientation(value: object) -> int:
    return value if isinstance(value, int) and 1 <= value <= 8 else 1
