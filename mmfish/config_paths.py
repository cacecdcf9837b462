"""Locates the configs that are installed with mmfish."""

from pathlib import Path


def config_path(name: str) -> str:
    """Return the path of a packaged config, such as "unet/plain_tilted", for use in `_base_`."""
    package = Path(__file__).parent
    installed = package / ".mim" / "configs"
    directory = installed if installed.is_dir() else package.parent / "configs"
    return str(directory / f"{name.removesuffix('.py')}.py")
