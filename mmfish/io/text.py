"""Text, JSON, YAML and XML files, with errors that name the file and the cause."""

from __future__ import annotations

import codecs
import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

import msgspec

from mmfish.errors import MmfishError

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

# Limits that bound memory and parsing time, far above real label and settings files.
MAX_TEXT_BYTES = 2**31
MAX_YAML_BYTES = 2**20


@contextmanager
def _open_binary(path: Path, limit: float) -> Iterator[BinaryIO]:
    try:
        if path.stat().st_size > limit:
            raise MmfishError(f"{path} is larger than the limit of {limit / 2**20:.0f} MB.")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise MmfishError(f"Cannot read {path}: {error.strerror}.") from error


@contextmanager
def open_text(path: Path, limit: float = math.inf) -> Iterator[TextIO]:
    """Open UTF-8 text of at most `limit` bytes, with or without a byte order mark."""
    try:
        with (
            _open_binary(path, limit) as file,
            io.TextIOWrapper(file, "utf-8-sig", newline="") as text,
        ):
            yield text
    except UnicodeDecodeError as error:
        raise MmfishError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Read a file of at most `limit` bytes."""
    with _open_binary(path, limit) as file:
        return file.read()


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    with open_text(path, limit) as file:
        return file.read()


def read_json(path: Path) -> Any:
    try:
        return msgspec.json.decode(read_bytes(path).removeprefix(codecs.BOM_UTF8))
    except RecursionError:
        raise MmfishError(f"{path} is not valid JSON: it is nested too deeply.") from None
    except ValueError as error:
        raise MmfishError(f"{path} is not valid JSON: {error}.") from error


def read_yaml(path: Path) -> Any:
    import yaml

    try:
        return yaml.safe_load(read_text(path, MAX_YAML_BYTES))
    except RecursionError:
        raise MmfishError(f"{path} is nested too deeply.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise MmfishError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error


def read_xml(path: Path) -> Element:
    from defusedxml import ElementTree

    try:
        return ElementTree.fromstring(read_bytes(path))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise MmfishError(f"{path} is not valid XML: {error}.") from error
