"""Example inputs: chignolin's crystal structure, and 30 ns of MD at 390 K that no bundled model was trained on."""

from pathlib import Path

STRUCTURE = Path(__file__).with_name("chignolin.pdb")
TRAJECTORY = Path(__file__).with_name("chignolin.xtc")
TEMPERATURE_KELVIN = 390.0
