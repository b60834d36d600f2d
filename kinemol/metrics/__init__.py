"""Measures of ensembles and forecasts: observables, geometry, divergences and skill."""
