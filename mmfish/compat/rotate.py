"""Imports MMRotate on demand: it is slow to load, and existing projects may not have it."""

from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from io import StringIO

from mmfish.errors import MmfishError


def import_mmrotate() -> None:
    """Register MMRotate's components, so that `type="mmrotate.X"` builds."""
    if find_spec("mmrotate") is None:
        raise MmfishError("The rotated detectors need MMRotate: pip install onedl-mmrotate")
    # The onedl packages print "Could not import OneDL", about an optional dataset client.
    with redirect_stdout(StringIO()):
        evaluation = import_module("mmdet.evaluation")
        # onedl-mmrotate imports this class, which the original MMDetection does not have.
        vars(evaluation).setdefault("FasterCocoMetric", evaluation.CocoMetric)
        import_module("mmrotate.models")
        import_module("mmrotate.datasets")
