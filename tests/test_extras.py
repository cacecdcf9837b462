import gc
import sys
from importlib import import_module

import pytest

from mmfish.extras import speed_up_imports


def test_unused_module_is_hidden_only_inside_the_context(tmp_path, monkeypatch):
    (tmp_path / "optional_package.py").write_text("VALUE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError), speed_up_imports("optional_package", "gc"):
        import_module("optional_package")
    assert gc.isenabled()
    assert sys.modules["gc"] is gc
    assert import_module("optional_package").VALUE == 1
