"""Find the slow states of a simulation."""

import kinemol
from kinemol import demo_data

replicas = [demo_data.TRAJECTORY]  # replace with your own files
topology = demo_data.STRUCTURE
states = kinemol.msm(replicas, top=topology, features="mflood", n_states=6, lag_ns=0.1, output="example_states")
print(
    f"The slowest timescale is {states.timescales_ns[0]:.2f} ns, and the populations are {states.populations.round(2)}."
)
