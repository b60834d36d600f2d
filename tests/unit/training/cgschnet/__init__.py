"""Unit tests of `kinemol.training.cgschnet`."""
