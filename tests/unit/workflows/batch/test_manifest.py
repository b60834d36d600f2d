"""Reading manifests, and the parsers of their cells."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kinemol
from kinemol import KinemolError, demo_data
from kinemol.data.splits import parse_replica_selection
from kinemol.utils.durations import parse_duration_ns
from kinemol.workflows.batch.job_specs import JOB_SPECS
from kinemol.workflows.batch.manifest import read_batch_items
from kinemol.workflows.option_specs import HORIZON, TOPOLOGY

SAMPLE_JOB = JOB_SPECS["sample"]
fuzz_settings = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffPath;Chains;N;Temperature\r\na b.pdb;A,B;20;310,5\r\n;;;\r\n\r\nc.cif;;;\r\n",
        'My proteins, 2027,,,\n,,,\nPATH, chains ,n,temperature_K\n"a b.pdb","A,B",20.0,310.5 K\nc.cif\n',
        "\ttemperature\tn\tchains\tpath\r\t310.5\t20\tA,B\ta b.pdb\r\t\t\t\tc.cif",
        'sep=;\n"path";"chains";"n";"temperature"\n"a b.pdb";"A,B";"20";"310.5"\n"c.cif";"";"";""',
    ],
)
def test_manifest_accepts_spreadsheet_dialects(text, tmp_path):
    (tmp_path / "saved.csv").write_bytes(text.encode())
    (first, second), notes = read_batch_items(tmp_path / "saved.csv", SAMPLE_JOB)
    assert (first.name, first.paths, first.error_message) == ("a_b", (str(tmp_path / "a b.pdb"),), None)
    assert not notes
    assert first.settings == {"chains": "A,B", "n": 20, "temperature_kelvin": 310.5}
    assert second.settings == {}


def test_manifest_rejects_row_with_extra_cells(tmp_path):
    (path := tmp_path / "list.csv").write_text("path,chains\na.pdb,A,B\n")
    with pytest.raises(KinemolError, match="more cells than the header"):
        read_batch_items(path, SAMPLE_JOB)


def test_duplicate_names_get_suffixes_independent_of_row_order(tmp_path):
    path = tmp_path / "list.csv"
    rows = ["x/a.pdb;1,000;", "y/A.pdb;;", "y/A.pdb;7;"]
    names = []
    for order in (rows, rows[::-1]):
        path.write_text("\n".join(["path;n;colour", *order]))
        items, notes = read_batch_items(path, SAMPLE_JOB)
        names.append([x.name for x in items])
    assert names[0] == names[1][::-1]
    assert len({x.casefold() for x in names[0]}) == 3
    assert "without separators" in items[2].error_message
    assert "colour" in notes[0]


@fuzz_settings
@given(st.text("0123456789.,-+eE nspmuµfinaKk\0١²", max_size=12) | st.text())
def test_fuzzed_option_text_is_parsed_or_rejected(protein, text):
    for parse, is_valid in (
        (parse_duration_ns, lambda x: 0 < x < float("inf")),
        (parse_replica_selection, lambda x: 0 <= min(x) <= max(x) < 1000),
        (protein.select_chains, lambda x: len(x) == 10),
    ):
        try:
            assert is_valid(parse(text))
        except KinemolError as error:
            assert len(str(error)) > 20


@pytest.fixture(scope="module")
def protein():
    return kinemol.read_structure(demo_data.STRUCTURE)


@fuzz_settings
@given(st.sampled_from(["", "path\n", "name;path;n;top;horizon;apo\n"]), st.text('ab~,;"\n\r\t\0.=-5[\\é', max_size=60))
def test_fuzzed_manifest_yields_safe_names_or_is_rejected(tmp_path_factory, header, body):
    (path := tmp_path_factory.getbasetemp() / "fuzz.csv").write_text(header + body, encoding="utf-8")
    try:
        items, _ = read_batch_items(path, replace(SAMPLE_JOB, options=(*SAMPLE_JOB.options, TOPOLOGY, HORIZON)))
    except KinemolError as error:
        assert "fuzz.csv" in str(error)
    else:
        assert all(x.name and not x.name.startswith(".") and not set(x.name) & set("/\\\0") for x in items)
