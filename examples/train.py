"""Train a force field on a simulation, load it again, and score it against that simulation."""

from pathlib import Path

import kinemol
from kinemol import demo_data

replicas = [demo_data.TRAJECTORY]
topology = demo_data.STRUCTURE
temperature_kelvin = demo_data.TEMPERATURE_KELVIN
recipe = Path(__file__).with_name("brief.toml")  # omit it to train a full model
kinemol.train("cgschnet", replicas, "example_model", top=topology, temperature_kelvin=temperature_kelvin, recipe=recipe)

model = kinemol.CGSchNet.from_pretrained("example_model")
frames = kinemol.simulate(topology, steps=20_000, model=model)
scores = kinemol.evaluate(
    frames, replicas, top=topology, temperature_kelvin=temperature_kelvin, output="example_scores"
)
print(f"Against its own training data, the RMSF correlates at {scores['rmsf_r']:.2f}. Open example_scores/report.html.")
