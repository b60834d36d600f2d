"""The `sample` job."""

import csv
import json
import subprocess
import sys
from dataclasses import replace

import gemmi
import mdtraj
import numpy as np
import pytest
from support.processes import run_cli
from support.structures import HELIX_SEQUENCE, format_pdb_chain, write_pdb_text

import kinemol
from kinemol import KinemolError
from kinemol.inference.sampling import sampler as sampler_module
from kinemol.workflows import sample


def read_rmsf_rows(directory):
    return list(csv.DictReader((directory / "rmsf.csv").read_text().splitlines()))


@pytest.mark.parametrize("n", [1, 7, 23])
def test_sample_returns_n_frames_for_each_source(tmp_path, chignolin_path, golden_model, n):
    for name, model in (("native", None), ("tree", golden_model)):
        assert len(kinemol.sample(chignolin_path, n, model=model, raw=model is not None, output=tmp_path / name)) == n
        assert len(mdtraj.load(tmp_path / name / "ensemble.xtc", top=tmp_path / name / "topology.pdb")) == n
        assert len(list((tmp_path / name / "representatives").glob("*.pdb"))) == min(n, 10)


def test_frames_depend_on_seed_and_not_on_n_or_chunk_size(chignolin_path, monkeypatch):
    large_ensemble = kinemol.sample(chignolin_path, 30, seed=5).xyz
    assert np.array_equal(large_ensemble, kinemol.sample(chignolin_path, 30, seed=5).xyz)
    assert np.abs(large_ensemble - kinemol.sample(chignolin_path, 30, seed=6).xyz).max(axis=(1, 2)).min() > 0.05
    monkeypatch.setattr(sampler_module, "_RESIDUES_PER_CHUNK", 1)
    monkeypatch.setattr(sampler_module, "_RESIDUES_PER_CPU_BATCH", 30)
    assert (
        np.median(np.abs(large_ensemble[:20] - kinemol.sample(chignolin_path, 20, seed=5).xyz).max(axis=(1, 2))) < 1e-3
    )


def test_rotamers_vary_and_amplitude_grows_with_temperature(chignolin_path):
    cold, warm = (
        kinemol.sample(chignolin_path, 200, temperature_kelvin=temperature_kelvin) for temperature_kelvin in (280, 350)
    )
    rotamer_indices = (mdtraj.compute_chi1(cold)[1] % (2 * np.pi) // (2 * np.pi / 3)).astype(int)
    assert 0.05 < (rotamer_indices[1:] != rotamer_indices[:-1]).mean() < 0.6
    assert 1.05 < warm.xyz.std(axis=0).mean() / cold.xyz.std(axis=0).mean() < 1.5


def test_output_files_are_consistent_with_input(tmp_path, monkeypatch):
    confidence = [40] * 3 + [90] * (len(HELIX_SEQUENCE) - 3)
    text = format_pdb_chain(chain="X", first=-2, shift=(100, 50, 0), skip=(12,), b=confidence).replace(
        "X  24 ", "X  23A"
    )
    path, output_directory = write_pdb_text(tmp_path, "TITLE     ALPHAFOLD\n" + text), tmp_path / "deep" / "out"
    assert (
        run_cli(monkeypatch, "sample", path, "-n", 40, "-o", output_directory, "--seed", 4, "--temperature", "310K")
        == 0
    )
    ensemble = mdtraj.load(output_directory / "ensemble.xtc", top=output_directory / "topology.pdb")
    returned = kinemol.sample(path, 40, seed=4, temperature_kelvin=310)
    np.testing.assert_allclose(ensemble.xyz, returned.xyz, atol=6e-4)
    assert ensemble.topology.n_bonds == returned.topology.n_bonds

    table, residues = (
        read_rmsf_rows(output_directory),
        list(gemmi.read_structure(str(output_directory / "topology.pdb"))[0]["X"]),
    )
    input_residues = list(gemmi.read_structure(str(path))[0]["X"])
    assert [(r.name, str(r.seqid)) for r in residues] == [(r.name, str(r.seqid)) for r in input_residues]
    assert [row["residue_number"] + row["insertion_code"] for row in table] == [str(r.seqid) for r in input_residues]
    calpha_indices, rmsf_angstrom = (
        ensemble.topology.select("name CA"),
        np.sqrt(ensemble.xyz.var(axis=0).sum(axis=-1)) * 10,
    )
    np.testing.assert_allclose([float(row["rmsf_angstrom"]) for row in table], rmsf_angstrom[calpha_indices], atol=5e-3)
    np.testing.assert_allclose(
        [a.b_iso for r in residues for a in r], (8 * np.pi**2 / 3 * rmsf_angstrom**2).clip(0, 999.99), rtol=0.02
    )

    marks = ["low_confidence"] * 3 + [""] * 8 + ["gap_end"] * 2 + [""] * 13
    run = json.loads((output_directory / "run.json").read_text())
    assert [row["mark"] for row in table] == [r.segment_id for r in returned.topology.residues] == marks
    assert run["marked"] == {"gap_end": ["X:9-11"], "low_confidence": ["X:-2-0"]}
    assert (run["format_version"], run["seed"], run["settings"]["temperature_kelvin"]) == (1, 4, 310)
    assert "X:9-11" in (output_directory / "report.html").read_text()
    assert "<svg" in (output_directory / "report.html").read_text()
    unmarked_indices = [i for i, mark in enumerate(marks) if not mark]
    centre = np.mean([input_residues[i]["CA"][0].pos.tolist() for i in unmarked_indices], axis=0)
    np.testing.assert_allclose(
        ensemble.xyz[:, calpha_indices[unmarked_indices]].mean(axis=1) * 10, np.tile(centre, (40, 1)), atol=0.01
    )
    for entry in run["representatives"]:
        np.testing.assert_allclose(
            mdtraj.load(output_directory / entry["file"]).xyz[0], ensemble.xyz[entry["frame"]], atol=1e-4
        )
        occupancies = [r[0].occ for r in gemmi.read_structure(str(output_directory / entry["file"]))[0]["X"]]
        assert occupancies == [0.5 if mark else 1 for mark in marks]


def test_mmcif_stores_values_beyond_pdb_limits_and_names_are_escaped(tmp_path, chignolin_path):
    structure = kinemol.read_structure(chignolin_path)
    shifted_xyz = structure.to_atom14(structure.atoms_angstrom - 2000)
    modified_structure = replace(
        structure,
        name="<script>.pdb",
        chain_ids=np.full(10, "=<b>$"),
        residue_numbers=np.arange(9995, 10005),
        xyz_angstrom=shifted_xyz,
    )
    kinemol.sample(modified_structure, 3, output=tmp_path)
    reloaded = kinemol.read_structure(tmp_path / "topology.cif")
    assert reloaded.chains == modified_structure.chains
    assert reloaded.residue_numbers.tolist() == modified_structure.residue_numbers.tolist()
    np.testing.assert_allclose(reloaded.xyz_angstrom, shifted_xyz, atol=1e-3)
    assert mdtraj.load(tmp_path / "ensemble.xtc", top=tmp_path / "topology.pdb").n_residues == 10
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert page.count("<script") == 2
    assert "<b>" not in page
    assert read_rmsf_rows(tmp_path)[0]["chain"] == "'=<b>$"


def test_existing_output_survives_conflict_and_failure(tmp_path, chignolin_path, monkeypatch):
    def snapshot_files():
        return {str(path): path.read_bytes() if path.is_file() else None for path in tmp_path.rglob("*")}

    kinemol.sample(chignolin_path, 12, output=tmp_path)
    (tmp_path / "representatives" / "docked.pdb").write_text("mine")
    before = snapshot_files()
    with pytest.raises(KinemolError, match="`overwrite`"):
        kinemol.sample(chignolin_path, 2, output=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(sample, "write_run_record", lambda *_, **__: 1 / 0)
        for directory in (tmp_path, tmp_path / "new"):
            with pytest.raises(ZeroDivisionError):
                kinemol.sample(chignolin_path, 2, output=directory, overwrite=True)
    assert snapshot_files() == before
    kinemol.sample(chignolin_path, 2, output=tmp_path, overwrite=True)
    names = sorted(path.name for path in (tmp_path / "representatives").iterdir())
    assert names == ["docked.pdb", "representative_01.pdb", "representative_02.pdb"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (format_pdb_chain(), ["--temperature", "25"], "280 to 350 K"),
        (format_pdb_chain(), ["--temperature", "nan"], "280 to 350 K"),
        (format_pdb_chain(), ["--chains", "Z"], "no protein chain Z"),
        (format_pdb_chain(), ["--device", "tpu"], "not available"),
        (format_pdb_chain(), ["--model", "nothing"], "marsfm-native"),
        (format_pdb_chain("AVA"), [], "too short"),
        (format_pdb_chain(phi=-120, psi=130), [], "no folded part"),
        ("TITLE     ALPHAFOLD\n" + format_pdb_chain(b=np.linspace(30, 60, len(HELIX_SEQUENCE))), [], "no folded part"),
        (format_pdb_chain() + format_pdb_chain(chain="B", shift=(0.2, 0, 0)), [], "on top of each other"),
        ("", [], "no atoms"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_invalid_input_prints_message_and_writes_nothing(tmp_path, monkeypatch, text, options, message):
    assert message in run_cli(monkeypatch, "sample", write_pdb_text(tmp_path, text), "-o", tmp_path / "out", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["protein.pdb"]


def test_released_model_requires_unbroken_chain_at_450_kelvin(tmp_path, golden_model):
    with pytest.raises(KinemolError, match="450 K only"):
        kinemol.sample(write_pdb_text(tmp_path, format_pdb_chain()), 2, model=golden_model, temperature_kelvin=300)
    with pytest.raises(KinemolError, match="one unbroken chain"):
        kinemol.sample(write_pdb_text(tmp_path, format_pdb_chain(skip=(5,))), 2, model=golden_model)


@pytest.mark.parametrize("options", [{"n": 0}, {"n": 2.5}, {"seed": -1}])
def test_invalid_integers_are_rejected(chignolin_path, options):
    with pytest.raises(KinemolError, match="whole number"):
        kinemol.sample(chignolin_path, **options)


@pytest.mark.parametrize("arguments", [["--help"], ["sample", "--help"], ["train", "--help"]])
def test_help_imports_no_heavy_library(arguments):
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "kinemol", *arguments], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in process.stderr.splitlines()}
    assert process.returncode == 0
    assert "Usage" in process.stdout
    assert "typer" in imported
    assert not imported & {"torch", "transformers", "numpy", "numba", "mdtraj", "gemmi", "scipy", "matplotlib"}


@pytest.mark.slow
def test_bundled_chignolin_model_samples_folded_and_unfolded_states(chignolin_path):
    ensemble, folded = kinemol.sample(chignolin_path, 300, model="marsfm-mflood-chignolin"), mdtraj.load(chignolin_path)
    rmsd = 10 * mdtraj.rmsd(ensemble, folded, 0, ensemble.topology.select("name CA"), folded.topology.select("name CA"))
    assert (rmsd < 2.5).mean() == pytest.approx(0.35, abs=0.12)
    assert (rmsd > 4.5).mean() > 0.1
    small_ensemble = kinemol.sample(chignolin_path, 7, model="marsfm-mflood-chignolin")
    assert np.median(np.abs(small_ensemble.xyz - ensemble.xyz[:7]).max(axis=(1, 2))) < 1e-3
    with pytest.raises(KinemolError, match="390 K only"):
        kinemol.sample(chignolin_path, 1, model="marsfm-mflood-chignolin", temperature_kelvin=300)
