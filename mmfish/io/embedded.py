"""Images that are stored inside a label file: SLEAP packages and Labelme's `imageData`."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from mmfish.errors import MmfishError
from mmfish.io.sleap_files import DAMAGED_FILE_ERRORS, load_slp
from mmfish.io.text import read_json

EMBEDDING_SUFFIXES = frozenset({".slp", ".json"})


def read_embedded_images(path: Path, indices: Sequence[int]) -> Iterator[np.ndarray | None]:
    """Decode images from the label file at `path`.

    Args:
        path: A SLEAP package or a Labelme file.
        indices: Positions among the file's labeled frames. A Labelme file has only 0.

    Yields:
        (H, W, 3) uint8 RGB, or None if the image cannot be decoded.
    """
    for index in indices:
        if path.suffix.lower() == ".json":
            yield _read_labelme_image(path)
        else:
            yield _read_sleap_image(path, index)


def decode_base64_image(encoded: str, mode: str) -> np.ndarray:
    """Decode a base64 JPEG or PNG to Pillow's `mode`. Raises ValueError if it is damaged."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["JPEG", "PNG"]) as image:
            return np.array((ImageOps.exif_transpose(image) or image).convert(mode))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError("its embedded image is damaged or too large") from error


def _read_labelme_image(path: Path) -> np.ndarray:
    document = read_json(path)
    try:
        return decode_base64_image(str(document["imageData"]), "RGB")
    except (KeyError, ValueError) as error:
        raise MmfishError(f"Cannot read {path}: its imageData is damaged or too large.") from error


def _read_sleap_image(path: Path, index: int) -> np.ndarray | None:
    frames = _load_cached_slp(path, path.stat().st_mtime_ns).labeled_frames
    try:
        video = frames[index].video
        if not video.is_open:
            video.open()
        pixels = video[frames[index].frame_idx]
    except DAMAGED_FILE_ERRORS:
        return None
    return np.array(np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3)))


@lru_cache(maxsize=4)
def _load_cached_slp(path: Path, modification_time: int) -> Any:
    return load_slp(path)
