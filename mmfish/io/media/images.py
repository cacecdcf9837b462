"""Image decoding, shared by all commands so that training and prediction see the same pixels."""

from __future__ import annotations

import io
import mmap
import re
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, JpegImagePlugin

from mmfish.errors import MmfishError
from mmfish.io.atomic import write_atomically
from mmfish.io.media.image_headers import DECODER_ERRORS, ImageHeader, read_headers
from mmfish.structures import sample_evenly

TIFF_SUFFIXES = frozenset({".tif", ".tiff"})
WRITABLE_SUFFIXES = TIFF_SUFFIXES | {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp"}
IMAGE_SUFFIXES = WRITABLE_SUFFIXES | {".heic", ".heif", ".jfif"}

# The (row, column) axes that each EXIF orientation reverses. Orientations 5 to 8 transpose first.
_REVERSED_AXES = {1: (), 2: (1,), 3: (0, 1), 4: (0,), 5: (), 6: (1,), 7: (0, 1), 8: (0,)}
_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_DEPTH_SAMPLE_COUNT = 16  # frames that determine a sequence's bit depth; bounds the extra decoding
_MAX_UNIT_PEAK = 16  # float images below this are on a 0 to 1 scale; leaves room for overshoot
_MAX_OPENCV_BYTES = 2**31 - 1  # cv2.imdecode indexes its buffer with a C int


def read_image_size(path: Path) -> tuple[int, int]:
    """Return the width and height as a viewer shows them, from the header alone."""
    header = read_headers(path)[0]
    return orient_size(header.stored_size, header.orientation)


def read_orientation(path: Path) -> int:
    """Return the EXIF orientation, 1 to 8. It is 1 for a file that is not an image."""
    return read_headers(path)[0].orientation if path.suffix.lower() in IMAGE_SUFFIXES else 1


def read_image(path: Path, page: int = 0) -> np.ndarray:
    """Decode an image, or a page of a TIFF stack, to upright (H, W, 3) uint8 RGB."""
    pixels = _decode_image(path, page)
    if pixels.dtype != np.uint8:
        pixels = _scale_to_uint8(pixels, path)
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def read_index_image(path: Path, page: int = 0) -> np.ndarray:
    """Decode the stored values, upright: palette indices and 16-bit ids are not converted.

    Returns:
        (H, W), or (H, W, C) in RGB or RGBA order.
    """
    header = _read_page_header(path, page)
    if header.format == "palette":
        try:
            with Image.open(path) as image:
                image.seek(page)
                indices = np.array(image)
        except DECODER_ERRORS as error:
            raise MmfishError(f"Cannot read {path}: it is cut short or damaged.") from error
        return indices if header.file_header else orient_pixels(indices, header.orientation)
    pixels = _decode_image(path, page, cv2.IMREAD_UNCHANGED)
    if pixels.ndim == 3 and pixels.shape[2] >= 3:
        pixels[..., :3] = pixels[..., 2::-1]
    return pixels


def write_image(path: Path, rgb: np.ndarray) -> None:
    """Write (H, W, 3) RGB or (H, W) gray pixels atomically, in the format of the suffix."""
    if path.suffix.lower() not in WRITABLE_SUFFIXES:
        suffixes = ", ".join(sorted(WRITABLE_SUFFIXES))
        raise MmfishError(f"{path}: an image's name ends in {suffixes}.")
    pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR) if rgb.ndim == 3 else rgb
    with write_atomically(path) as scratch_path:
        scratch_path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())


def orient_size(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """Convert a stored (width, height) to the upright one, or the reverse."""
    return (size[1], size[0]) if orientation >= 5 else size


def orient_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to stored (H, W) or (H, W, C) pixels."""
    transposed = pixels.swapaxes(0, 1) if orientation >= 5 else pixels
    return np.ascontiguousarray(np.flip(transposed, _REVERSED_AXES[orientation]))


def orient_points(points: np.ndarray, orientation: int, stored_size: tuple[int, int]) -> np.ndarray:
    """Map (..., 2) stored coordinates to upright ones. (0, 0) is the corner of the image."""
    upright = np.array(np.flip(points, -1) if orientation >= 5 else points, dtype=float)
    size = orient_size(stored_size, orientation)
    for axis in _REVERSED_AXES[orientation]:
        upright[..., 1 - axis] = size[1 - axis] - upright[..., 1 - axis]
    return upright


def unorient_points(
    points: np.ndarray, orientation: int, upright_size: tuple[int, int]
) -> np.ndarray:
    """Map (..., 2) upright coordinates to stored ones: the inverse of `orient_points`."""
    return orient_points(points, {6: 8, 8: 6}.get(orientation, orientation), upright_size)


def _read_page_header(path: Path, page: int) -> ImageHeader:
    headers = read_headers(path)
    if not 0 <= page < len(headers):
        raise MmfishError(f"{path} has no page {page}; its last page is {len(headers) - 1}.")
    return headers[page]


def _decode_image(path: Path, page: int, mode: int = cv2.IMREAD_ANYCOLOR) -> np.ndarray:
    """Return upright pixels in OpenCV's channel order. `mode` is a cv2.IMREAD flag."""
    header = _read_page_header(path, page)
    # Which formats OpenCV orients depends on its version, so only TIFF is left to it.
    flags = mode | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    pixels = None
    with suppress(*DECODER_ERRORS, cv2.error):
        if header.format == "heif":
            pixels = _decode_heif(path)
        elif header.file_header:
            pixels = _decode_tiff_page(path, header, flags)
        else:
            content = path.read_bytes()
            _check_jpeg_end(content)
            if (stored := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is not None:
                pixels = orient_pixels(stored, header.orientation)
    if pixels is None:
        raise MmfishError(f"Cannot read {path}: it is cut short or damaged.")
    return pixels


def _decode_heif(path: Path) -> np.ndarray:
    import pillow_heif

    image = pillow_heif.open_heif(path).to_pillow()  # libheif applies the orientation
    return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


class _TiffPageFile(io.FileIO):
    """A TIFF file whose header is replaced, so that a given page is its first."""

    def __init__(self, path: Path, file_header: bytes) -> None:
        super().__init__(path)
        self._file_header = file_header

    def read(self, size: int | None = -1) -> bytes:
        start, content = self.tell(), super().read(size)
        replacement = self._file_header[start : start + len(content)]
        return replacement + content[len(replacement) :]


def _decode_tiff_page(path: Path, header: ImageHeader, flags: int) -> np.ndarray | None:
    """Decode any page in constant time, by presenting it to the decoder as the first page."""
    with _TiffPageFile(path, header.file_header) as file:
        if path.stat().st_size <= _MAX_OPENCV_BYTES:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            content[: len(header.file_header)] = header.file_header
            return cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        image = Image.open(file)
        if image.mode[0] in "FIL":
            pixels = np.asarray(image)
            return pixels.astype(pixels.dtype.newbyteorder("="))
        return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


def _check_jpeg_end(content: bytes) -> None:
    """Raise OSError for a truncated JPEG, which OpenCV 4.10 would fill with gray.

    A missing end marker is not proof: phones append a video to a complete image.
    """
    if content.startswith(b"\xff\xd8") and not content.endswith(b"\xff\xd9"):
        with JpegImagePlugin.JpegImageFile(io.BytesIO(content)) as image:
            image.draft("L", (1, 1))
            image.load()


def _scale_to_uint8(pixels: np.ndarray, path: Path) -> np.ndarray:
    """Scale by the sensor's bit depth: 12-bit data fills a sixteenth of a 16-bit file's range.

    The depth comes from a fixed sample of the image's sequence, so that all its frames are scaled
    alike in whichever order, and by whichever command, they are read.
    """
    pixels = _replace_invalid_values(pixels)
    peak = _compute_peak(pixels)
    sample_peaks = []
    for sample_path, page in _sample_sequence(path):
        with suppress(MmfishError, OSError):  # reported when that frame itself is read
            layout, sample_peak = _read_peak(sample_path, page, sample_path.stat().st_mtime_ns)
            if layout == (pixels.shape, pixels.dtype):
                sample_peaks.append(sample_peak)
    white_level = _infer_white_level(max(sample_peaks, default=peak), pixels.dtype)
    # An image outside the sample that would mostly saturate is from another sensor.
    if peak > white_level and np.count_nonzero(pixels > white_level) > pixels.size / 2:
        white_level = _infer_white_level(peak, pixels.dtype)
    return cv2.convertScaleAbs(pixels, alpha=255 / white_level)


def _replace_invalid_values(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype in (np.uint8, np.uint16):
        return pixels
    valid = np.nan_to_num(pixels, posinf=0).clip(0)
    return valid if valid.dtype.kind == "f" else valid.astype(np.float64)


def _compute_peak(pixels: np.ndarray) -> float:
    """Return the highest value that fills 2 x 2 pixels, which a hot pixel does not."""
    return float(
        cv2.erode(pixels, np.ones((2, 2), np.uint8), borderType=cv2.BORDER_REFLECT_101).max()
    )


def _infer_white_level(peak: float, dtype: np.dtype) -> float:
    if dtype.kind == "f" and peak < _MAX_UNIT_PEAK:
        return max(peak, 1)
    return next((2**bits - 1 for bits in _SENSOR_BIT_DEPTHS if peak < 2**bits), peak)


def _sample_sequence(path: Path) -> list[tuple[Path, int]]:
    """Return (file, page) pairs spread over a stack, or over files named alike but for digits."""
    if (page_count := len(read_headers(path))) > 1:
        return [(path, page) for page in sample_evenly(page_count, _DEPTH_SAMPLE_COUNT)]
    directory = path.parent.absolute()
    names = _group_file_names(directory, directory.stat().st_mtime_ns)[_mask_digits(path.name)]
    if len(names) == 1:
        return []
    return [
        (directory / names[index], 0) for index in sample_evenly(len(names), _DEPTH_SAMPLE_COUNT)
    ]


@lru_cache(maxsize=64)
def _group_file_names(directory: Path, modified_ns: int) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in sorted(entry.name for entry in directory.iterdir()):
        groups[_mask_digits(name)].append(name)
    return groups


def _mask_digits(name: str) -> str:
    return re.sub(r"\d+", "#", name)


@lru_cache(maxsize=64 * _DEPTH_SAMPLE_COUNT)
def _read_peak(path: Path, page: int, modified_ns: int) -> tuple[object, float]:
    """Return the (shape, dtype) and the peak value of an image."""
    pixels = _replace_invalid_values(_decode_image(path, page))
    return (pixels.shape, pixels.dtype), _compute_peak(pixels)
