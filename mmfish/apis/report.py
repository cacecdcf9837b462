"""`mmfish report`: write one self-contained HTML page about a result."""

from pathlib import Path

from mmfish.annotation.tracks import is_track_result
from mmfish.errors import MmfishError
from mmfish.io.output_guard import guard_files
from mmfish.reporting.page import build_page
from mmfish.reporting.result_set import read_result_set


def report(
    result: str | Path,
    out: str | Path,
    *,
    title: str | None = None,
    pictures: bool = True,
    stock: int | None = None,
    overwrite: bool = False,
) -> str:
    """Write the counts, sizes and behavior in `result` to an HTML page.

    Args:
        result: The output of `predict`, `measure` or `track`.
        out: The .html file to write.
        title: The page title. By default the file name of `result`.
        pictures: Embed example images.
        stock: The number of fish in the pen or tank. Its biomass is estimated from the mean weight.
        overwrite: Replace `out` even if it was edited or mmfish did not write it.

    Returns:
        The headline of the page.
    """
    out = Path(out)
    if out.suffix.lower() not in (".html", ".htm"):
        raise MmfishError(f"{out}: a report is written as .html.")
    if stock is not None and not 1 <= stock < 1e12:
        raise MmfishError(f"stock (--stock) must be a positive number of fish, not {stock}.")
    if is_track_result(Path(result)):  # a killed review may have left corrections unwritten
        from mmfish.annotation.tracks.store import ReviewStore

        ReviewStore(result).update_result(draw_video=False)
    with guard_files([out], inputs=[result], overwrite=overwrite) as guard:
        page = build_page(read_result_set(Path(result)), title, pictures, stock)
        guard.write_bytes(out, page.render_html().encode(errors="replace"))
    return page.headline
