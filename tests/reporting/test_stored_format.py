"""Reports on results in format 1, as the first release wrote them for rendered fish."""

from pathlib import Path

import pytest

FIXTURES = Path(__file__).parents[1] / "fixtures" / "report_format_1"


@pytest.mark.parametrize(
    ("name", "headline", "tile", "mean"),
    [
        ("predictions.csv", "4 fish in 3 pictures.", "Mean head-to-tail length of cod", 40.94),
        ("predictions.json", "4 fish in 3 pictures.", "Mean head-to-tail length of cod", 40.94),
        ("lengths.csv", "2 fish in 2 pictures.", "Mean total length", 170.92),
        ("tracks.csv", "2 fish tracked over 12 frames (0.400 s).", "Mean midline length", 41.07),
    ],
)
def test_format_1_result_gives_complete_report(read_page, name, headline, tile, mean):
    content = read_page(FIXTURES / name)
    assert content.headline == headline
    assert float(content.tiles[tile].value) == pytest.approx(mean, rel=0.003)
    assert "The picture with the most fish" in content.figures
    assert len(content.page.warnings) == 1  # about the scale
