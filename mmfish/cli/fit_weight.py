from pathlib import Path
from typing import Annotated

import typer

from mmfish.cli.common import OverwriteOption


def fit_weight(
    table: Annotated[Path, typer.Argument(help="A CSV with a size and a weight for each fish.")],
    out: Annotated[Path, typer.Option(help="The laws as CSV, for `measure --weights`.")],
    measure: Annotated[
        str | None, typer.Option(help="total_length, fork_length, standard_length or area.")
    ] = None,
    unit: Annotated[str | None, typer.Option(help="Of the size: mm, cm, m or in.")] = None,
    weight_unit: Annotated[str | None, typer.Option(help="mg, g, kg, oz or lb.")] = None,
    size_column: Annotated[str | None, typer.Option(help="Which column holds the size.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Fit W = a L^b for each species. Headers like fork_length_cm and weight_g need no options."""
    from mmfish.apis.fit_weight import fit_weight

    fit = fit_weight(
        table,
        out,
        measure=measure,
        unit=unit,
        weight_unit=weight_unit,
        size_column=size_column,
        overwrite=overwrite,
    )
    for law in fit.laws:
        condition = fit.condition_factors.get(law.species)
        print(
            f"{law.species or 'All fish'}: grams = {law.a:.5g} x ({law.measure}, {law.unit})"
            f"^{law.b:.4f}; {law.n:.0f} fish, standard error of b {law.b_error:.4f}"
            + (f", Fulton's K {condition:.2f}" if condition else "")
        )
    if fit.skipped_row_count:
        print(f"{fit.skipped_row_count} rows have no positive size or weight, and were skipped.")
    if fit.skipped_species:
        print(f"No law (too few fish, or an implausible fit): {', '.join(fit.skipped_species)}.")
