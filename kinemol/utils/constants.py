"""Constants that the torch models and their compiled kernels share."""

CALPHA_BOND_LENGTH_ANGSTROM = 3.8

EDGE_FEATURE_RADII = (0.5, 0.65, 0.85, 1.1, 1.5)  # in units of COORD_SCALE
