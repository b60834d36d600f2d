"""Protein motion in seconds. The names in __init__.pyi are imported on first use, so `import kinemol` is instant."""

from pathlib import Path

import lazy_loader

__version__ = "0.3.0"

# A checkout links to the top-level modeling/, configs/, inference/ and training/, and a wheel contains them. In a
# checkout without symbolic links (core.symlinks=false), they are found through the search path.
_package_directory = Path(__file__).resolve().parent
if not (_package_directory / "modeling").is_dir():
    __path__.append(str(_package_directory.parent))

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
