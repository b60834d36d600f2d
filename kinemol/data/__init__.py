"""Trajectory datasets: discovery, replicas, splits, time steps and force mapping.

Every replica passes through `protein_frames.iterate_protein_chunks`, which selects the atoms of a topology and unwraps
them. `ReplicaSet` streams the result and `CalphaReplica` holds it in memory. `timesteps` validates either for kinetic
analysis, and `TrajectoryDataset` is the base class of the heavy-atom and Cα views.
"""
