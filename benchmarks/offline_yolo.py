"""Imports Ultralytics so that it sends, downloads and installs nothing.

Ultralytics is copyleft. Only the benchmarks import it, in a separate environment.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import matplotlib
from peer_training import THREAD_COUNT

_SETTINGS = tempfile.TemporaryDirectory(prefix="ultralytics-")


def import_ultralytics() -> Any:
    os.environ.update(
        YOLO_OFFLINE="1",
        YOLO_AUTOINSTALL="False",
        YOLO_CONFIG_DIR=_SETTINGS.name,
        OMP_NUM_THREADS=str(THREAD_COUNT),
    )
    import ultralytics
    from ultralytics.utils import USER_CONFIG_DIR, torch_utils

    # Disable synchronization and every experiment tracker.
    enabled_settings = [name for name, value in ultralytics.settings.items() if value is True]
    ultralytics.settings.update(dict.fromkeys(enabled_settings, False))
    # Ultralytics downloads this font even when offline, unless the file exists.
    font = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    shutil.copy(font, USER_CONFIG_DIR / "Arial.ttf")
    # By default it leaves one core unused, which is half of a two-core machine.
    torch_utils.NUM_THREADS = THREAD_COUNT
    return ultralytics
