"""Unit tests of `kinemol.kernels`."""
