"""Writing files in the mdCATH layout."""

from pathlib import Path

import h5py
import numpy as np

from support.structures import format_atom_line


def write_mdcath_file(path, topology_path, runs, group_name_format="{}", forces=None):
    """Write one domain, with CHARMM's residue and atom names and mdCATH's chain id, and return `path`.

    Args:
        path: The HDF5 file. Its stem gives the domain name.
        topology_path: A PDB file.
        runs: (temperature in kelvin, replica number) -> (frames, atoms, 3) coordinates in Å.
        group_name_format: Formats a temperature as a group name.
        forces: The forces of every run. By default a copy of the coordinates, as in some mdCATH files.
    """
    atom_lines = [
        (line[:21] + "0" + line[22:]).replace(" HIS ", " HSD ").replace("CD1 ILE", "CD  ILE")
        for line in Path(topology_path).read_text().splitlines()
        if line.startswith("ATOM")
    ]
    with h5py.File(path, "w") as file:
        file.attrs["layout"] = "mdcath-only-protein-v1.0"
        domain = file.create_group(path.stem.removeprefix("mdcath_dataset_"))
        domain["z"] = np.full(len(atom_lines), 6)
        domain["resid"] = [int(line[22:26]) for line in atom_lines]
        domain["pdbProteinAtoms"] = np.bytes_("\n".join(["MODEL        1", *atom_lines]))
        domain["pdb"] = np.bytes_("\n".join([*atom_lines, format_atom_line("OH2", "TIP", "W", 1, (0, 0, 0))]))
        for (temperature_kelvin, replica_number), xyz in runs.items():
            group = domain.create_group(f"{group_name_format.format(temperature_kelvin)}/{replica_number}")
            group["coords"] = xyz
            group["forces"] = xyz if forces is None else forces
            group["box"] = 5 * np.eye(3)
    return path
