import pytest

from mmfish.errors import MmfishError
from mmfish.io.tables import escape_formula, parse_numbers, read_table


@pytest.mark.parametrize(
    "text",
    [
        "name,mm\ncod,1.5\nling,20.25\n",
        "\ufeffname;mm\r\ncod;1,5\r\n;\r\n\r\nling;20,25",
        "name\tmm\rcod\t1,5\rling\t20,25\r",
        'sep=,\n"name", "mm"\ncod,"1,5"\n ling ,"20,25"\n',
    ],
)
def test_tables_read_the_same_however_they_were_saved(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    names, (_, *cells) = zip(*read_table(tmp_path / "a.csv"), strict=True)
    assert names == ("name", "cod", "ling")
    assert parse_numbers(cells) == [1.5, 20.25]


def test_another_encoding_is_refused_with_the_cause(tmp_path):
    (tmp_path / "a.csv").write_text("ørret,1", encoding="cp1252")
    with pytest.raises(MmfishError, match="Save it as UTF-8"):
        read_table(tmp_path / "a.csv")


def test_other_cells_disambiguate_a_comma():
    assert parse_numbers(["1,234", "2,5"]) == [1.234, 2.5]
    assert parse_numbers(["1,234", "2.5", "1,000.5"]) == [1234, 2.5, 1000.5]
    with pytest.raises(ValueError, match="decimals or thousands"):
        parse_numbers(["1,234", "12"])


def test_a_formula_stays_text_and_reads_back(tmp_path):
    assert escape_formula("=1+1") == "'=1+1"
    (tmp_path / "a.csv").write_text(f"{escape_formula('=1+1')},{escape_formula('cod')}")
    assert read_table(tmp_path / "a.csv") == [["=1+1", "cod"]]
