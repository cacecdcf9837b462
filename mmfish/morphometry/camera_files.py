"""Calibration files: mmfish's JSON, OpenCV's `FileStorage`, NumPy's .npz and StereoMorph's DLT."""

from __future__ import annotations

import io
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import cv2
import msgspec
import numpy as np

from mmfish.errors import MmfishError
from mmfish.io.named_columns import MM_PER_UNIT, normalize_name, normalize_unit
from mmfish.io.text import read_bytes
from mmfish.morphometry.calibration.rig import StereoRig
from mmfish.morphometry.camera import Camera
from mmfish.morphometry.stereomorph import parse_stereomorph
from mmfish.serialization import encode_json

# Version 1 has neither `format_version` nor `orientation`. Version 3 adds `fisheye` and `stereo`.
FORMAT_VERSION = 3
_DISTORTION_COUNTS = (4, 5, 8, 12, 14)  # the lengths that OpenCV accepts
_MAX_ARRAY_BYTES = 2**16  # larger members of an .npz file are remapping tables, and are not read
_ROTATION_TOLERANCE = 0.01  # of R R^T from the identity: allows a matrix typed with 3 decimals
# From a stereo endoscope to a rig in a sea cage, with a margin. Outside it, the unit is wrong.
_BASELINE_RANGE_MM = (3.0, 20_000.0)
# The keys in OpenCV's samples and tutorials, ROS and VIAME, in lower case without separators.
_MATRIX_KEYS = ("cameramatrix", "intrinsicmatrix", "intrinsics", "intrinsic", "mtx", "k", "m")
_DISTORTION_KEYS = (
    *("distortioncoefficients", "distortioncoeffs", "distortion"),
    *("distcoeffs", "distcoeff", "dist", "d"),
)
_SIZE_KEYS = ("imagesize", "cameraresolution", "resolution")
_ROTATION_KEYS = ("r", "rot", "rotation", "rotationmatrix", "om")
_TRANSLATION_KEYS = ("t", "trans", "translation", "translationvector")
_VIEW_KEY_FORMATS = (("{}1", "{}l", "{}left", "left{}"), ("{}2", "{}r", "{}right", "right{}"))

_PixelCount = Annotated[int, msgspec.Meta(gt=0)]
_Numbers = list[list[float] | float]  # rows, or flat values


class _CameraRecord(msgspec.Struct):
    matrix: _Numbers
    distortion: _Numbers
    size: tuple[_PixelCount, _PixelCount] | None
    orientation: Annotated[int, msgspec.Meta(ge=1, le=8)] | None = None
    fisheye: bool = False


class _StereoRecord(msgspec.Struct):
    right: _CameraRecord
    rotation: _Numbers
    translation: _Numbers
    unit: str | None = None


class _FileRecord(_CameraRecord):
    """One camera, which is the left one if there is `stereo`."""

    stereo: _StereoRecord | None = None
    format_version: int = 1


def encode_camera(calibration: Camera | StereoRig) -> bytes:
    """Return the content of a JSON camera file."""
    camera, stereo = calibration, None
    if isinstance(camera, StereoRig):
        right = _CameraRecord(*_list_fields(camera.right))
        stereo = _StereoRecord(right, camera.rotation.tolist(), camera.translation.tolist(), "mm")
        camera = camera.left
    record = _FileRecord(*_list_fields(camera))
    record.stereo, record.format_version = stereo, FORMAT_VERSION
    return encode_json(record, indent=True)


def read_camera(path: str | Path) -> Camera:
    """Read the calibration of one camera."""
    with _name_file_in_errors(path, "camera file"):
        record = _read_record(Path(path))
        if record.stereo:
            raise ValueError("it calibrates a stereo pair, which needs right (--right)")
        return _build_camera(record)


def read_rig(path: str | Path, unit: str | None = None) -> StereoRig:
    """Read the calibration of a stereo pair.

    Args:
        path: The file. OpenCV's `intrinsics.yml` is read with the `extrinsics.yml` beside it.
        unit: The length unit of its translation, if the file states none: mm, cm, m or in.
    """
    if unit is not None and normalize_unit(unit) not in MM_PER_UNIT:
        raise MmfishError(
            f"camera_unit (--camera-unit) must be one of {', '.join(MM_PER_UNIT)}, not {unit!r}."
        )
    with _name_file_in_errors(path, "stereo calibration"):
        record = _read_record(Path(path))
        if (stereo := record.stereo) is None:
            raise ValueError("it calibrates one camera. Run `mmfish calibrate LEFT --right RIGHT`")
        cameras = _build_camera(record), _build_camera(stereo.right)
        rotation, translation = _build_rotation(stereo.rotation), np.ravel(stereo.translation)
        if translation.size != 3 or not 0 < np.linalg.norm(translation) < np.inf:
            raise ValueError("the translation must be 3 finite numbers, not all zero")
    baseline = np.linalg.norm(translation)
    units = {normalize_unit(name) for name in (stereo.unit, unit) if name}
    if len(units) > 1:
        raise MmfishError(f"{path} is in {stereo.unit}, but camera_unit (--camera-unit) is {unit}.")
    if not units & MM_PER_UNIT.keys():
        raise MmfishError(
            f"{path} states no known length unit. Its cameras are {baseline:.4g} units apart: pass "
            f"that unit as camera_unit (--camera-unit), one of {', '.join(MM_PER_UNIT)}."
        )
    unit = units.pop()
    rig = StereoRig(*cameras, rotation, translation * MM_PER_UNIT[unit])
    if not _BASELINE_RANGE_MM[0] <= rig.baseline_mm <= _BASELINE_RANGE_MM[1]:
        raise MmfishError(
            f"{path}: the cameras would be {baseline:.4g} {unit} apart. Check the unit."
        )
    return rig


@contextmanager
def _name_file_in_errors(path: str | Path, description: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise MmfishError(f"{path} is not a valid {description}: {error}.") from error


def _list_fields(camera: Camera) -> tuple:
    arrays = camera.matrix.tolist(), camera.distortion.tolist()
    return *arrays, camera.size, camera.orientation, camera.is_fisheye


def _build_camera(record: _CameraRecord) -> Camera:
    matrix, distortion = (np.ravel(v).astype(float) for v in (record.matrix, record.distortion))
    if matrix.size != 9 or not (np.isfinite(matrix).all() and min(matrix[[0, 4]]) > 0):
        raise ValueError("the camera matrix must be 3x3 and finite, with positive focal lengths")
    if matrix[[6, 7]].any():
        raise ValueError("the camera matrix is transposed: its last row must be 0, 0, 1")
    if distortion.size not in _DISTORTION_COUNTS or not np.isfinite(distortion).all():
        raise ValueError("it must have 4, 5, 8, 12 or 14 finite distortion coefficients")
    if record.fisheye:
        if distortion[4:].any():
            raise ValueError("the fisheye model has 4 distortion coefficients")
        distortion = distortion[:4]
    return Camera(matrix.reshape(3, 3), distortion, record.size, record.orientation, record.fisheye)


def _build_rotation(numbers: _Numbers) -> np.ndarray:
    values = np.ravel(numbers).astype(float)
    if values.size not in (3, 9) or not np.isfinite(values).all():
        raise ValueError("the rotation must be a finite 3x3 matrix or rotation vector")
    if values.size == 9:
        matrix = values.reshape(3, 3)
        deviation = np.abs(matrix @ matrix.T - np.eye(3)).max()
        if deviation > _ROTATION_TOLERANCE or np.linalg.det(matrix) < 0:
            raise ValueError("R is not a rotation matrix")
        values = cv2.Rodrigues(matrix)[0]
    return cv2.Rodrigues(values)[0]


def _read_record(path: Path) -> _FileRecord:
    content = read_bytes(path)
    if zipfile.is_zipfile(io.BytesIO(content)):
        return _parse_fields(_read_npz_fields(content))
    text = _decode_text(content)
    if "<cal.coeff" in text:
        return _parse_stereomorph(text)
    if text.startswith("{") and "opencv-matrix" not in text:
        record = msgspec.json.decode(text, type=_FileRecord)
        if record.format_version > FORMAT_VERSION:
            raise ValueError(f"format version {record.format_version} needs a newer mmfish")
        return record
    fields = _read_storage_fields(text)
    extrinsics_path = path.with_name(path.name.replace("intrinsics", "extrinsics"))
    if "M2" in fields and "T" not in fields and extrinsics_path.is_file():
        fields |= _read_storage_fields(_decode_text(read_bytes(extrinsics_path)))
    return _parse_fields(fields)


def _decode_text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace").lstrip()


def _read_npz_fields(content: bytes) -> dict[str, list[float] | str]:
    """Read the small numeric and text arrays. An object array is skipped, never unpickled."""
    fields: dict[str, list[float] | str] = {}
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # about headers written by Python 2
            for member in archive.infolist():
                name = member.filename.removesuffix(".npy")
                fields[name] = []
                if member.file_size <= _MAX_ARRAY_BYTES:
                    with suppress(ValueError, MemoryError), archive.open(member) as file:
                        array = np.lib.format.read_array(file, allow_pickle=False).ravel()
                        if array.dtype.kind in "biuf":
                            fields[name] = array.astype(float).tolist()
                        elif array.dtype.kind == "U":
                            fields[name] = "".join(array)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise ValueError(f"the archive is damaged ({error})") from error
    if not any(fields.values()):
        raise ValueError("it has no numeric arrays, and pickled objects are never loaded")
    return fields


def _read_storage_fields(text: str) -> dict[str, list[float] | str]:
    if not text.startswith(("%YAML", "<", "{")):
        text = f"%YAML:1.0\n{text}"  # ROS omits the header that FileStorage requires
    storage, keys = cv2.FileStorage(), None
    if "\0" not in text:  # a binary file, such as .mat
        with suppress(cv2.error):
            storage.open(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
            keys = storage.root().keys()
    if not keys:
        raise ValueError(
            "it is neither mmfish's JSON, OpenCV's YAML or XML, an .npz file nor StereoMorph's text"
        )
    nodes = {key: storage.getNode(key) for key in keys}
    return {
        key: _read_numbers(n) or (n.string() if n.isString() else []) for key, n in nodes.items()
    }


def _read_numbers(node: cv2.FileNode) -> list[float]:
    """Flatten a number, a sequence or a matrix node."""
    if node.isMap():
        return _read_numbers(node.getNode("data"))
    if node.isSeq():
        return [value for index in range(node.size()) for value in _read_numbers(node.at(index))]
    if node.isString():
        with suppress(ValueError):
            return [float(node.string())]
    return [node.real()] if node.isReal() or node.isInt() else []


def _parse_fields(fields: dict[str, list[float] | str]) -> _FileRecord:
    """Find one camera or a pair among the named arrays of an OpenCV or .npz file."""
    values = {normalize_name(key).replace("_", ""): value for key, value in fields.items()}

    def get_numbers(keys: Sequence[str], formats: Sequence[str] = ("{}",)) -> list[float]:
        candidates = (values.get(form.format(key)) for key in keys for form in formats)
        return next((value for value in candidates if value and isinstance(value, list)), [])

    def get_camera(formats: Sequence[str]) -> dict | None:
        matrix = get_numbers(_MATRIX_KEYS, formats)
        distortion = get_numbers(_DISTORTION_KEYS, formats)
        camera = {"matrix": matrix, "distortion": distortion, "size": size, "fisheye": is_fisheye}
        return camera if matrix and distortion else None

    sides = get_numbers(["imagewidth"]) + get_numbers(["imageheight"]) or get_numbers(_SIZE_KEYS)
    size = [round(side) for side in sides if np.isfinite(side)] or None
    is_fisheye = any(get_numbers(["fisheyemodel", "fisheye"]))
    is_fisheye |= values.get("distortionmodel") in ("equidistant", "fisheye")
    left, right = map(get_camera, _VIEW_KEY_FORMATS)
    if left and right:
        rotation, translation = get_numbers(_ROTATION_KEYS), get_numbers(_TRANSLATION_KEYS)
        if not (rotation and translation):
            raise ValueError(
                "it has the intrinsics of two cameras, but not their rotation `R` and translation "
                "`T`. Add those, or keep OpenCV's extrinsics file beside its intrinsics file"
            )
        unit = values.get("unit") or values.get("units")
        stereo = {"right": right, "rotation": rotation, "translation": translation, "unit": unit}
        return msgspec.convert(left | {"stereo": stereo}, _FileRecord)
    if camera := get_camera(["{}"]):
        return msgspec.convert(camera, _FileRecord)
    raise ValueError(
        "expected `M1`, `D1`, `M2`, `D2`, `R` and `T` of a pair, or `camera_matrix` (or `K`) and "
        f"`distortion_coefficients` (or `D`) of one camera, but its keys are {', '.join(fields)}"
    )


def _parse_stereomorph(text: str) -> _FileRecord:
    (left, right), pose, unit = parse_stereomorph(text)
    record, rotation, translation = _FileRecord(*_list_fields(left)), pose[:3, :3], pose[:3, 3]
    record.stereo = _StereoRecord(
        _CameraRecord(*_list_fields(right)), rotation.tolist(), translation.tolist(), unit
    )
    return record
