import numpy as np
import pytest
from scipy import stats

from mmfish.apis.fit_weight import fit_weight
from mmfish.errors import MmfishError
from mmfish.morphometry.weight import fit_law
from mmfish.morphometry.weight_tables import read_laws

RNG = np.random.default_rng(0)
LENGTHS_MM = RNG.uniform(80, 400, 60).round()
GRAMS = (1.1e-5 * LENGTHS_MM**3.02 * RNG.lognormal(0, 0.1, 60)).round(2)


def fit_table(tmp_path, header, rows, **options):
    table = tmp_path / "table.csv"
    table.write_text("\n".join([header, *rows]))
    result = fit_weight(table, tmp_path / "laws.csv", **options)
    return result, read_laws(tmp_path / "laws.csv")


def format_rows(template, mm=1.0, grams=1.0):
    return [template.format(x / mm, y / grams) for x, y in zip(LENGTHS_MM, GRAMS, strict=True)]


def test_fit_agrees_with_scipy():
    law = fit_law(LENGTHS_MM, GRAMS, "", "total_length", "mm")
    line = stats.linregress(np.log(LENGTHS_MM), np.log(GRAMS))
    assert [np.log(law.a), law.b, law.b_error] == pytest.approx(
        [line.intercept, line.slope, line.stderr]
    )


def test_prediction_interval_covers_95_percent():
    rng, covered_count = np.random.default_rng(1), 0
    for _ in range(2000):
        lengths = np.append(rng.uniform(100, 200, 5), 260)
        grams = 1e-5 * lengths**3 * rng.lognormal(0, 0.1, 6)
        low, high = fit_law(lengths[:5], grams[:5], "", "total_length", "mm").predict_interval(260)
        covered_count += low < grams[5] < high
    assert covered_count / 2000 == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("header", "lines", "options"),
    [
        ("Fork length (cm),Weight (kg)", format_rows("{},{}", 10, 1000), {}),
        (
            "FL [in];mass_lb",
            [r.replace(".", ",") for r in format_rows("{};{}", 25.4, 453.59237)],
            {},
        ),
        (
            "Survey of the north pens\n\nid,length,weight",
            [*format_rows("1,{},{}"), "2,120,NA", "3,,31", "4,95,0", "Total,14000,12000"],
            {"measure": "fork_length", "unit": "mm", "weight_unit": "g"},
        ),
    ],
)
def test_units_and_missing_values_do_not_change_law(tmp_path, header, lines, options):
    _, [law] = fit_table(tmp_path, header, lines, **options)
    expected = fit_law(LENGTHS_MM, GRAMS, "", "fork_length", "mm")
    assert (law.measure, law.n) == ("fork_length", 60)
    assert [law.predict_grams(250), *law.predict_interval(250)] == pytest.approx(
        [expected.predict_grams(250), *expected.predict_interval(250)]
    )


def test_each_species_gets_its_own_law(tmp_path):
    lines = [
        *format_rows("=Perch,{},{}"),
        *format_rows("Pike,{},{}", grams=2),
        "PIKE,200,49",
        "Eel,500,200",
    ]
    result, (perch, pike) = fit_table(tmp_path, "species,tl_mm,weight_g", lines)
    assert (perch.species, pike.n, result.skipped_species) == ("=Perch", 61, ["Eel"])
    assert perch.predict_grams(200) == pytest.approx(2 * pike.predict_grams(200), rel=0.01)
    assert result.condition_factors["=Perch"] == pytest.approx(np.mean(1e5 * GRAMS / LENGTHS_MM**3))
    assert "'=Perch" in (tmp_path / "laws.csv").read_text()


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("length_mm,weight_g", {}, "which length"),
        ("tl,weight_g", {}, "--unit"),
        ("tl_cm,weight_g", {}, "Check the units"),
        ("tl_mm,weight_g", {"unit": "cm"}, "is in mm"),
        ("tl_mm,weight_g,fl_mm", {}, "--size-column"),
    ],
)
def test_ambiguous_table_is_rejected(tmp_path, header, options, message):
    with pytest.raises(MmfishError, match=message):
        fit_table(tmp_path, header, format_rows("{},{}"), **options)


def test_published_coefficients_keep_their_unit(tmp_path):
    path = tmp_path / "laws.csv"
    path.write_text("measure,unit,a,b\ntotal_length,cm,0.01,3\n")
    assert read_laws(path)[0].predict_grams(200) == pytest.approx(80)
    path.write_text("measure,unit,a,b\ntotal_length,mm,0.01,3\n")
    with pytest.raises(MmfishError, match="Check the units"):
        read_laws(path)


@pytest.mark.parametrize(
    ("header", "measure", "swapped_row"),
    [
        ("total_length_mm,standard_length_mm", "total_length", "160,200"),
        ("FL (mm),SL (mm)", "standard_length", "160,200"),
        ("tl_mm,fl_cm", "total_length", "160,20"),
    ],
)
def test_shorter_length_kind_exceeding_longer_is_rejected(tmp_path, header, measure, swapped_row):
    factor = 0.08 if header.endswith("cm") else 0.8
    lines = [f"{x},{factor * x:.1f},{y}" for x, y in zip(LENGTHS_MM, GRAMS, strict=True)]
    lines[0] = f"{LENGTHS_MM[0]},,{GRAMS[0]}"
    assert fit_table(tmp_path, f"{header},weight_g", lines, measure=measure)[1][0].n >= 59
    lines[6] = f"{swapped_row},80"
    with pytest.raises(MmfishError, match=r"exceeds .* in 1 of 60 rows \(data rows 7;"):
        fit_table(tmp_path, f"{header},weight_g", lines, measure=measure)


def test_edited_laws_are_replaced_only_with_overwrite(tmp_path):
    fit_table(tmp_path, "tl_mm,weight_g", format_rows("{},{}"))
    with (tmp_path / "laws.csv").open("a") as file:
        file.write("Pike,total_length,cm,0.01,3\n")
    with pytest.raises(MmfishError, match="modified"):
        fit_table(tmp_path, "tl_mm,weight_g", format_rows("{},{}"))
    assert len(read_laws(tmp_path / "laws.csv")) == 2
    assert len(fit_table(tmp_path, "tl_mm,weight_g", format_rows("{},{}"), overwrite=True)[1]) == 1
