"""Checks that the optional dependencies of a feature are installed, and imports them."""

import gc
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from mmfish.errors import MmfishError

PLUGIN_MODULES = ("torch", "mmengine", "mmcv", "mmdet", "timm", "onnx", "safetensors")
# Iterations that an idle OpenMP thread spins. With the default, one other busy process on a
# two-core machine makes training twenty times slower.
OPENMP_SPIN_COUNT = 10_000


def require_modules(purpose: str, modules: Iterable[str], extra: str) -> None:
    """Raise an error that names the extra to install if any of `modules` is missing.

    Args:
        purpose: The subject of the message, such as "Training".
        modules: Top-level import names.
        extra: The extra of mmfish that provides them.
    """
    if missing := [name for name in modules if find_spec(name) is None]:
        raise MmfishError(
            f"{purpose} needs {', '.join(missing)}. Install mmfish's [{extra}] extra: "
            f'pip install ".[{extra}]" in its source directory.'
        )


def prepare_plugin(purpose: str) -> None:
    """Check for the OpenMMLab stack and configure OpenMP. Call it before importing torch."""
    # [train] would overwrite the mmcv of an existing project.
    extra = "train" if find_spec("mmcv") is None else "plugin"
    require_modules(purpose, PLUGIN_MODULES, extra)
    configure_openmp()


def configure_openmp() -> None:
    """Limit how long torch's idle threads spin. It has no effect once torch is imported."""
    os.environ.setdefault("GOMP_SPINCOUNT", str(OPENMP_SPIN_COUNT))


@contextmanager
def speed_up_imports(*unused_modules: str) -> Iterator[None]:
    """A context for importing the stack, without garbage collection and without `unused_modules`.

    The imports create many objects and little garbage. MMEngine also imports some packages
    merely because they are installed.
    """
    hidden = [name for name in unused_modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        if not gc.get_freeze_count():
            # This moves the objects to the oldest generation without scanning them.
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()
