"""The one error that is shown to users as a plain message, and checks of their parameters."""

import math


class MmfishError(Exception):
    """A mistake in what the user gave. The message names the file and the cause."""


def validate_positive(**parameters: float | None) -> None:
    """Raise MmfishError for a parameter that is given and is not a finite, positive number."""
    for name, value in parameters.items():
        if value is not None and not 0 < value < math.inf:
            option = name.replace("_", "-")
            raise MmfishError(f"{name} (--{option}) must be finite and above 0, not {value}.")
