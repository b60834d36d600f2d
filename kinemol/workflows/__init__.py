"""Whole jobs, from files to an output directory."""
