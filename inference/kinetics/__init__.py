"""From trajectories to a Markov state model: features, slow coordinates and cross-validation."""
