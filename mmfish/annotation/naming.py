"""The actions that add, rename and remove landmarks and species. Each edits the settings."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from copy import deepcopy

from mmfish.annotation.request import ActionRequest, Setup, find_index
from mmfish.annotation.state import ReviewState
from mmfish.errors import MmfishError
from mmfish.io.labels.records import MAX_KEYPOINTS, is_ignored_label
from mmfish.io.labels.review_names import Settings
from mmfish.structures import UNKNOWN_SPECIES

MAX_NAME_LENGTH = 60
NAMING_ACTIONS = (
    *("setup", "landmark", "rename_landmark", "remove_landmark"),
    *("add_species", "rename_species"),
)


def edit_names(state: ReviewState, request: ActionRequest) -> Settings:
    """Return the settings after `request`, whose action is one of NAMING_ACTIONS."""
    settings, action = deepcopy(state.settings), request.action
    if action == "setup":
        if request.setup is None or not state.needs_setup:
            raise MmfishError("These labels are already set up.")
        return settings | _parse_setup(request.setup)
    noun, key = ("species", "species") if "species" in action else ("landmark", "landmarks")
    all_names, stored_names, names = (
        labels.categories if noun == "species" else labels.skeleton.names
        for labels in (state.all_names, state.label_names, state.displayed_names)
    )
    if action in ("landmark", "add_species"):
        name = _validate_name(noun, request.name, names)
        stored_name = make_stored_name(name, all_names)
        settings.setdefault(key, []).append(stored_name)
    else:
        identifier = request.species if noun == "species" else request.point
        index = find_index(noun, identifier, stored_names)
        stored_name = stored_names[index]
        if action == "remove_landmark":
            if len(names) == 1 and not state.extent_fields:
                raise MmfishError("The last landmark cannot be removed: the fish have no boxes.")
            settings.setdefault("removed_landmarks", []).append(stored_name)
            return settings
        name = _validate_name(noun, request.name, names[:index] + names[index + 1 :])
    settings.setdefault(f"renamed_{key}", {})[stored_name] = name
    return settings


def make_stored_name(name: str, stored_names: Collection[str]) -> str:
    """Return a name that differs from those of the renamed and the removed, in any case."""
    used_names = {stored_name.casefold() for stored_name in stored_names}
    while name.casefold() in used_names:
        name += "'"
    return name


def _parse_setup(setup: Setup) -> Settings:
    landmarks: list[str] = []
    species: list[str] = []
    for name in setup.species or [UNKNOWN_SPECIES]:
        species.append(_validate_name("species", name, species))
    # The first species replaces the one that unlabeled images start with.
    stored_species = [UNKNOWN_SPECIES]
    for name in species[1:]:
        stored_species.append(make_stored_name(name, stored_species))
    renamed = dict(zip(stored_species, species, strict=True))
    settings = {"species": stored_species, "renamed_species": renamed}
    if setup.geometry != "keypoints":
        return settings | {"extent_fields": [setup.geometry]}
    for name in setup.landmarks:
        landmarks.append(_validate_name("landmark", name, landmarks))
    if not landmarks:
        raise MmfishError("Name at least one landmark.")
    ends = {"head": landmarks[0], "tail": landmarks[-1]} if len(landmarks) > 1 else {}
    return settings | ends | {"extent_fields": [], "landmarks": landmarks, "skeleton": landmarks}


def _validate_name(noun: str, name: str, other_names: Sequence[str]) -> str:
    """Return `name` with normalized white space."""
    name = " ".join(name.split())
    if not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise MmfishError(f"A {noun} name must have 1 to {MAX_NAME_LENGTH} printable characters.")
    if name.casefold() in map(str.casefold, other_names):
        raise MmfishError(f"A {noun} named {name} already exists.")
    if noun == "species" and is_ignored_label(name):
        raise MmfishError(f"Label files use the name {name} for regions that training ignores.")
    if noun == "landmark" and len(other_names) >= MAX_KEYPOINTS:
        raise MmfishError(f"A fish has at most {MAX_KEYPOINTS} landmarks.")
    return name
