import json

import numpy as np
import pytest

from mmfish.io.media.images import write_image


@pytest.fixture
def make_files(tmp_path):
    """Write files by name and return the first path. None is a black 200x100 image."""

    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None or isinstance(content, np.ndarray):
                write_image(path, np.zeros((100, 200, 3), np.uint8) if content is None else content)
            else:
                text = content if isinstance(content, str) else json.dumps(content)
                path.write_bytes(text.encode())
        return tmp_path / next(iter(files))

    return write
