"""One module per command, each with a function of the same name. Modules load on first use."""

from importlib import import_module
from types import ModuleType

from mmfish import COMMAND_NAMES


def __getattr__(name: str) -> ModuleType:
    if name in COMMAND_NAMES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
