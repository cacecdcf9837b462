"""MMPose is optional: pip cannot install its requirements on Python 3.12 or later."""

import sys
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path

from mmengine.registry import Registry

from mmfish.errors import MmfishError

# --no-deps omits xtcocotools, which mmfish.compat supplies, and chumpy, which is never imported.
INSTALL_COMMAND = "pip install --no-deps mmpose json-tricks munkres"


def require_mmpose(purpose: str) -> None:
    """Raise an error that gives the installation command if MMPose is not installed."""
    if find_spec("mmpose") is None:
        raise MmfishError(f"{purpose} needs MMPose. Install it with: {INSTALL_COMMAND}")


def install_xtcocotools() -> None:
    """Register the `xtcocotools` subpackage under that name, unless the original is installed."""
    name = "xtcocotools"
    if name not in sys.modules and find_spec(name) is None:
        spec = spec_from_file_location(name, Path(__file__).parent / name / "__init__.py")
        assert spec is not None
        sys.modules[name] = module_from_spec(spec)


def get_codec_registry() -> Registry:
    """Return MMPose's keypoint codec registry, or an empty one if MMPose is not installed."""
    if find_spec("mmpose") is None:
        return Registry("KEYPOINT_CODECS", scope="mmpose")
    from mmpose.registry import KEYPOINT_CODECS

    return KEYPOINT_CODECS
