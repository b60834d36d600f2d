"""Plots, and the self-contained report.html of each job."""

import lazy_loader

# `plots` imports matplotlib, which takes longer than a short job, so the attribute resolves on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["plots"])
