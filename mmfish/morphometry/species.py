"""Names the species of fish whose labels or model do not."""

import logging
from collections.abc import Sequence

from mmfish.errors import MmfishError
from mmfish.io.named_columns import normalize_name

logger = logging.getLogger(__name__)

# Class names that annotation tools and users give to a fish of unstated species.
_PLACEHOLDER_NAMES = frozenset(
    {"", "fish", "fishes", "unknown", "unidentified", "object", "item", "animal", "foreground"}
)


def is_unknown_species(name: str) -> bool:
    """Return whether a class name is a placeholder, such as `fish`, `0` or `class_0`."""
    stem = normalize_name(name).rstrip("0123456789_")
    return stem in _PLACEHOLDER_NAMES or stem in ("class", "category")


def fill_unknown_species(names: Sequence[str], species: str | None, source: object) -> list[str]:
    """Replace the placeholders among the class `names` of `source` by `species`, if given.

    A single class is renamed whatever its name.

    Raises:
        MmfishError: There are several classes, all are named, and none is `species`.
    """
    if not species:
        return list(names)
    if len(names) == 1:
        if not is_unknown_species(names[0]) and normalize_name(names[0]) != normalize_name(species):
            logger.info("%s names its fish %r; they are measured as %r.", source, names[0], species)
        return [species]
    filled = [species if is_unknown_species(name) else name for name in names]
    if normalize_name(species) not in map(normalize_name, filled):
        raise MmfishError(
            f"{source} names its fish {', '.join(names)}, and species={species!r} (--species) "
            "would merge them into one. Omit it; the weight laws must use those names."
        )
    return filled
