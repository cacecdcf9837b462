import shutil
from pathlib import Path

import pytest


@pytest.fixture
def format_1(tmp_path):
    """A copy of the results that mmfish 0.2 wrote for rendered fish."""
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "format_1")
