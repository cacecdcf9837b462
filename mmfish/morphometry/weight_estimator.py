"""Selects the weight law of each species, and applies it to measured fish."""

import logging
from collections.abc import Sequence

from mmfish.errors import MmfishError
from mmfish.io.named_columns import normalize_name
from mmfish.morphometry.measurer import FishMeasurer, Measurement
from mmfish.morphometry.species import is_unknown_species
from mmfish.morphometry.weight import AREA, LengthWeightModel, compute_condition_factor

logger = logging.getLogger(__name__)


class WeightEstimator:
    """Applies a law only to its own species, and only to the kind of size that it names."""

    def __init__(
        self, laws: Sequence[LengthWeightModel], measurer: FishMeasurer, length_kind: str
    ) -> None:
        self._laws = {normalize_name(law.species): law for law in laws}
        self._size_names = {length_kind: "length", **{name: name for name in measurer.distances}}
        if measurer.shape is None:
            self._size_names[AREA] = AREA

    def check_species(self, names: Sequence[str]) -> None:
        """Raise MmfishError if no law is for any named species, or a law takes another size."""
        laws = [law for law in map(self._find_law, names) if law]
        if not laws:
            law_species = ", ".join(law.species for law in self._laws.values())
            if not all(map(is_unknown_species, names)):
                raise MmfishError(
                    f"No weight law is for {' or '.join(names)}. The laws are for {law_species}."
                )
            logger.warning(
                "The species is unknown, so there are no weights. Pass species (--species) as "
                "one of: %s.",
                law_species,
            )
        for law in laws:
            if law.measure not in self._size_names:
                raise MmfishError(
                    f"The weight law takes {law.measure}, but the measured sizes are "
                    f"{' and '.join(self._size_names)}. If the length is {law.measure}, pass that "
                    "as length_kind (--length-kind). With a keypoint model, distances "
                    "(--distances) can measure it."
                )

    def estimate_weight(
        self, fish: Measurement, species: str
    ) -> tuple[dict[str, float], list[str]]:
        """Return the weight columns and flags of a fish whose species passed `check_species`."""
        law, sizes = self._find_law(species), fish.millimeters
        if law is None:
            return {}, ["no_weight_law"]
        if sizes is None:
            return {}, []
        length = sizes["midline" if "bent" in fish.flags else "length"]
        size_name = self._size_names[law.measure]
        size = length if size_name == "length" else sizes[size_name]
        if not (size > 0 and length > 0):
            return {}, []
        grams, (low, high) = law.predict_grams(size), law.predict_interval(size)
        columns = {
            "weight_g": grams,
            "weight_low_g": low,
            "weight_high_g": high,
            "condition_k": compute_condition_factor(grams, length if size_name == AREA else size),
        }
        return columns, ["weight_extrapolated"] if law.is_extrapolation(size) else []

    def _find_law(self, species: str) -> LengthWeightModel | None:
        return self._laws.get(normalize_name(species), self._laws.get(""))
