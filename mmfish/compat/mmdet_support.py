"""Lets the original MMDetection, which Python 3.15 installs, run on onedl-mmcv."""

from importlib import import_module
from importlib.util import find_spec
from unittest.mock import patch

# MMDetection 3.3.0 asserts at import that mmcv is older than 2.2, which postdates it.
ACCEPTED_MMCV_VERSION = "2.1.0"


def import_mmdet() -> None:
    """Import the top-level `mmdet` package, if it is installed, whatever mmcv's version."""
    if find_spec("mmdet") is None:
        return
    try:
        import_module("mmdet")
    except AssertionError:
        with patch("mmcv.__version__", ACCEPTED_MMCV_VERSION):
            import_module("mmdet")
