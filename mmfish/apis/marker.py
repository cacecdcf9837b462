"""Writes the printable marker that gives photos their scale."""

from pathlib import Path

from mmfish.errors import MmfishError
from mmfish.io.output_guard import guard_files
from mmfish.morphometry.marker import SQUARE_MM, Marker, write_marker


def marker(
    out: str | Path = "marker.pdf", *, square_mm: float = SQUARE_MM, overwrite: bool = False
) -> None:
    """Write a page with the ChArUco board that `measure` and `calibrate` detect.

    Args:
        out: A .pdf or .png file.
        square_mm: The side of one square. The default board fits A4 and US Letter.
        overwrite: Replace `out` even if it was modified or mmfish did not write it.
    """
    path = Path(out)
    if path.suffix.lower() not in (".pdf", ".png"):
        raise MmfishError(f"{path}: a marker is written as .pdf or .png.")
    with (
        guard_files([path], overwrite=overwrite) as guard,
        guard.replace_file(path) as scratch_path,
    ):
        write_marker(Marker(square_mm), scratch_path)
