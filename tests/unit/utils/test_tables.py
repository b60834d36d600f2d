"""Reading tables as spreadsheets export them, and writing text that spreadsheets do not evaluate."""

import pytest

from kinemol import KinemolError
from kinemol.utils.tables import read_table, write_table


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_read_table_detects_delimiter_and_pads_short_rows(delimiter, tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("A title\nName|Size\n\na|1|\nb\n".replace("|", delimiter), encoding="utf-8-sig")
    assert read_table(path, ["name"]) == [{"name": "a", "size": "1"}, {"name": "b", "size": ""}]


def test_read_table_rejects_row_longer_than_header(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("name,size\na,1,5\n")
    with pytest.raises(KinemolError, match="'a' has more cells than the header"):
        read_table(path, ["name"])


def test_write_table_escapes_formulas_but_not_negative_numbers(tmp_path):
    path = tmp_path / "table.csv"
    write_table(path, ["name", "value"], [("=1+1", -2)])
    assert path.read_text() == "name,value\n'=1+1,-2\n"
