"""The options that choose the zero-shot models."""

from typing import Annotated, Any

import typer


def create_zero_shot_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Zero-shot models")


DetectorOption = Annotated[
    str | None, create_zero_shot_option("OWL-ViT or GroundingDINO: name or directory.")
]
SegmenterOption = Annotated[str | None, create_zero_shot_option("SAM or SAM 2: name or directory.")]
