"""Unit tests of `kinemol.training.vampnet`."""
