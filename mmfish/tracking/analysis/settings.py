"""What a run analyzes."""

from __future__ import annotations

import msgspec

from mmfish.io.regions import Region


class AnalysisSettings(msgspec.Struct, frozen=True):
    """Stored as `settings["analysis"]` in OUT.meta.json. See `mmfish.track` for the fields."""

    regions: list[Region] = []
    start: float | None = None
    end: float | None = None
    bin_seconds: float = 60.0
    # Body lengths per second. Position noise of 1% of the length gives 0.07 at 30 fps.
    freezing_speed: float = 0.2
    burst_speed: float = 8.0  # above routine swimming, which is up to about 5
