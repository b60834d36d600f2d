"""Sample an ensemble from one structure, and plot its RMSF."""

import kinemol
from kinemol import demo_data

ensemble = kinemol.sample(demo_data.STRUCTURE, n=200, output="example_ensemble")  # or your own file, or a PDB id
kinemol.plots.flexibility(ensemble).savefig("example_ensemble/flexibility.png")
print(f"{ensemble.n_frames} conformations of {ensemble.n_residues} residues. Open example_ensemble/report.html.")
