"""Tests of kinemol.configs."""
