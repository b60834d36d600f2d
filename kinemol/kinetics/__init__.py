"""Slow coordinates, states and Markov state models, on deeptime. Lags in this layer are in frames."""
