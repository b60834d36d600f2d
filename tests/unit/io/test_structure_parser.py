"""Encodings and formats of structure files, and malformed ones."""

import gzip

import gemmi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.structures import format_atom_line, format_pdb_chain, write_pdb_text

from kinemol import KinemolError, read_structure


def convert_to_cif(path):
    models = gemmi.read_structure(str(path))
    models.setup_entities()
    return models.make_mmcif_document().as_string().encode()


CONVERTER_BY_FILE_NAME = {
    "crlf.pdb": lambda path: path.read_bytes().replace(b"\n", b"\r\n"),
    "cr.pdb": lambda path: path.read_bytes().replace(b"\n", b"\r"),
    "bom.pdb": lambda path: b"\xef\xbb\xbf" + path.read_bytes(),
    "blank_lines.pdb": lambda path: path.read_bytes().replace(b"\n", b"\n\n"),
    "title.pdb": lambda path: b"My prot\xe9in\n" + path.read_bytes(),
    "no_elements.ent": lambda path: b"\n".join(line[:66] for line in path.read_bytes().splitlines()) + b"\n",
    "UPPER.PDB.GZ": lambda path: gzip.compress(path.read_bytes()),
    "a.cif": convert_to_cif,
    "a.cif.gz": lambda path: gzip.compress(convert_to_cif(path)),
    "cif_named_as.pdb": convert_to_cif,
}


@pytest.mark.parametrize("file_name", CONVERTER_BY_FILE_NAME)
def test_format_variant_gives_same_coordinates(tmp_path, chignolin_path, file_name):
    path = tmp_path / file_name
    path.write_bytes(CONVERTER_BY_FILE_NAME[file_name](chignolin_path))
    np.testing.assert_allclose(read_structure(path).xyz_angstrom, read_structure(chignolin_path).xyz_angstrom)


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.pdb", b"", "is empty"),
        ("a.pdb", b"just some words\n", "holds no atoms"),
        ("a.pdb", b"\0\1\2", "not plain text"),
        ("a.pdb", format_pdb_chain().encode()[:1000], "truncated"),
        ("a.pdb.gz", gzip.compress(format_pdb_chain().encode())[:300], "truncated"),
        ("a.cif", b"data_x\nloop_\n_atom_site.id\n_atom_site.Cartn_x\n1", "truncated"),
        ("a.gro", b"title\n5\n    1ALA      N    1   0.100   0.100   0.100\n", "truncated"),
        ("a.pdb", format_atom_line("O", "HOH", "A", 1, (0, 0, 0)).encode(), "no protein"),
        ("a.pdb", (format_atom_line("N", "ALA", "A", 0, (np.nan, 0, 0)) + format_pdb_chain()).encode(), "finite"),
        ("a.xtc", b"x", "is a trajectory"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_raises_specific_error(tmp_path, file_name, content, message):
    (tmp_path / file_name).write_bytes(content)
    with pytest.raises(KinemolError, match=message):
        read_structure(tmp_path / file_name)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(start=st.integers(0, 7000), length=st.integers(0, 200), replacement=st.text("ACNO 019.-\n", max_size=5))
def test_corrupted_file_is_read_or_rejected_by_name(tmp_path_factory, chignolin_path, start, length, replacement):
    text = chignolin_path.read_text()
    path = write_pdb_text(tmp_path_factory.mktemp("fuzz"), text[:start] + replacement + text[start + length :])
    try:
        structure = read_structure(path)
    except KinemolError as error:
        assert "protein.pdb" in str(error)
    else:
        assert np.isfinite(structure.xyz_angstrom).all()
