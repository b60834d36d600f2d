"""The training targets of the heads."""

import numpy as np
import pytest
import torch

from kinemol.training.moljepa.targets import compute_electrostatic_potentials, get_formal_charges


def test_potential_follows_debye_huckel(chignolin_trajectory):
    xyz = chignolin_trajectory.xyz[:1, chignolin_trajectory.topology.select("name CA")] * 10
    potentials = compute_electrostatic_potentials(torch.tensor(xyz), get_formal_charges("YYDPETGTWY"))
    anion_distances = np.linalg.norm(xyz[0, 0] - xyz[0, [2, 4]], axis=1)
    expected = -(332.06 / 78.5 * np.exp(-anion_distances / 7.9) / anion_distances).sum()
    assert potentials[0, 0].item() == pytest.approx(expected, rel=1e-4)
