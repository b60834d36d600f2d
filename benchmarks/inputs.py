"""Inputs and full-size models for the timings. Nothing in kinemol was tuned to these inputs."""

import math
import tempfile
from dataclasses import replace
from functools import cache
from itertools import count, islice, product
from pathlib import Path

import mdtraj
import numpy as np
import torch
from scipy.signal import lfilter
from scipy.spatial import KDTree

import kinemol
from kinemol import demo_data
from kinemol.io.structure_writer import StructureWriter
from kinemol.protein.structure import Structure

PROTEIN_137_RESIDUES_PATH = "proteins/cath/heavy/3bw6_A.pdb.gz"
RESIDUE_FIELD_NAMES = ("aatype", "residue_numbers", "insertion_codes", "is_bonded_to_previous")

_scratch_root = tempfile.TemporaryDirectory()
_scratch_indices = count()


def create_scratch_path(suffix=""):
    """Return an unused path in a temporary directory that is removed at exit."""
    return Path(_scratch_root.name, f"{next(_scratch_indices)}{suffix}")


def find_contact_shift(atom_tree, direction):
    """Return the shortest translation along `direction` that leaves 3 Å between `atom_tree` and its copy."""
    shifts = np.arange(10, 200, 0.5)[:, None] * direction
    return next(shift for shift in shifts if atom_tree.query(atom_tree.data + shift)[0].min() > 3)


def tile_residue_fields(structure: Structure, copy_count):
    return {name: np.tile(getattr(structure, name), copy_count) for name in RESIDUE_FIELD_NAMES}


def write_lattice_complex(monomer: Structure, copy_count, path):
    """Write `copy_count` copies of a one-chain structure as mmCIF, in contact along all three axes."""
    atom_tree = KDTree(monomer.atoms_angstrom)
    lattice_vectors = np.array([find_contact_shift(atom_tree, axis) for axis in np.eye(3)])
    cell_indices = islice(product(range(math.ceil(np.cbrt(copy_count))), repeat=3), copy_count)
    shifts = np.array(list(cell_indices)) @ lattice_vectors
    lattice = replace(
        monomer,
        xyz_angstrom=np.concatenate([monomer.to_atom14(atom_tree.data + shift) for shift in shifts]),
        chain_ids=np.repeat([f"C{index}" for index in range(copy_count)], len(monomer)),
        **tile_residue_fields(monomer, copy_count),
    )
    StructureWriter(lattice, np.ones(copy_count * atom_tree.n)).write(path.with_suffix(""), lattice.atoms_angstrom)
    return path


def write_doubled_structure(structure: Structure, path):
    """Write `structure` and a translated copy in contact with it as one PDB file."""
    atom_tree = KDTree(structure.atoms_angstrom)
    shift = find_contact_shift(atom_tree, np.array([1, 0, 0]))
    doubled = replace(
        structure,
        xyz_angstrom=np.concatenate([structure.xyz_angstrom, structure.to_atom14(atom_tree.data + shift)]),
        chain_ids=np.append(structure.chain_ids, np.char.lower(structure.chain_ids)),
        **tile_residue_fields(structure, 2),
    )
    StructureWriter(doubled, np.ones(2 * atom_tree.n)).write_pdb(path, doubled.atoms_angstrom)
    return path


@cache
def get_structure_path(data_directory, residue_count):
    """Return the path of a structure with exactly `residue_count` residues."""
    if residue_count == 10:
        return demo_data.STRUCTURE
    if residue_count == 20:
        return data_directory / "peptides/native/trpcage_2jof.pdb"
    if residue_count == 1460:
        dimer = kinemol.read_structure(data_directory / "inputs/pdb3hsy.pdb", apo=True)
        return write_doubled_structure(dimer, Path(_scratch_root.name, "two_3hsy.pdb"))
    paths = sorted((data_directory / "proteins/cath/heavy").iterdir())
    return next(path for path in paths if len(kinemol.read_structure(path, apo=True)) == residue_count)


@cache
def build_trajectory_directory(data_directory, residue_count, frame_count, water_count=0):
    """Write a synthetic trajectory: AR(1) processes along the displacements of a sampled ensemble."""
    ensemble = kinemol.sample(get_structure_path(data_directory, residue_count), 30, apo=True, progress=False)
    displacements = (ensemble.xyz - ensemble.xyz[0]).reshape(30, -1)[1:] / 30
    decay_factors = np.exp(-1 / np.geomspace(1, 30, 29))
    noise = np.random.default_rng(0).normal(size=(29, frame_count))
    amplitudes = np.array(
        [lfilter([np.sqrt(1 - decay**2)], [1, -decay], row) for decay, row in zip(decay_factors, noise, strict=True)],
        np.float32,
    )
    xyz = ensemble.xyz[0] + (amplitudes.T @ displacements).reshape(frame_count, -1, 3)
    trajectory = mdtraj.Trajectory(xyz, ensemble.topology, time=10.0 * np.arange(frame_count))
    if water_count:
        trajectory = solvate_trajectory(trajectory, water_count)
    directory = create_scratch_path()
    directory.mkdir()
    trajectory[0].save(directory / "topology.pdb")
    trajectory.save(directory / "run.xtc")
    return directory


def solvate_trajectory(trajectory, water_count):
    """Add waters, and wrap all atoms into a box that splits the protein, as an MD engine does."""
    box_width = np.ptp(trajectory.xyz, axis=(0, 1)).max() + 2
    topology = mdtraj.Topology()
    chain = topology.add_chain()
    for _ in range(water_count):
        residue = topology.add_residue("HOH", chain)
        for atom_name in ("O", "H1", "H2"):
            topology.add_atom(atom_name, mdtraj.element.get_by_symbol(atom_name[0]), residue)
    oxygen_xyz = box_width * np.random.default_rng(0).random((len(trajectory), water_count, 3), np.float32)
    water_xyz = oxygen_xyz.repeat(3, axis=1) + np.tile(0.1 * np.eye(3), (water_count, 1))
    solvated = trajectory.stack(mdtraj.Trajectory(water_xyz, topology))
    solvated.xyz = (solvated.xyz - solvated.xyz[0, 0]) % box_width
    solvated.unitcell_vectors = np.tile(box_width * np.eye(3), (len(solvated), 1, 1))
    return solvated


def write_recipe(parent_name, step_count, **data_settings):
    """Write a recipe that extends `parent_name`, and return its path."""
    data_lines = "".join(f"{key} = {value!r}\n" for key, value in data_settings.items())
    path = create_scratch_path(".toml")
    path.write_text(f"extends = {parent_name!r}\n[data]\n{data_lines}[optimiser]\nsteps = {step_count}\n")
    return path


@cache
def save_untrained_force_field():
    """Save a default-size CGSchNet that accepts any sequence. Timings do not depend on the weights."""
    directory = create_scratch_path()
    kinemol.CGSchNet(kinemol.CGSchNetConfig()).save_pretrained(directory)
    return directory


def build_paper_size_model() -> kinemol.MarsFM:
    """Return a paper-size MarS-FM with random weights. Unlike a newly initialised model, it has no zero layers."""
    torch.manual_seed(0)
    model = kinemol.MarsFM(kinemol.MarsFMConfig()).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.02)
    return model
