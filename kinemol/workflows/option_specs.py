"""The default, range, type and help text of the jobs' options.

The Python signatures, the command line, the batch manifest and the Space all read these declarations.
`kinemol --help` imports this module, so it must not import NumPy or any other large library.
"""

from kinemol.utils.complex_names import COMPLEXES
from kinemol.utils.filesystem import BundledModelName
from kinemol.workflows.option_types import (
    BooleanOption,
    DurationOption,
    IntegerOption,
    OptionSpec,
    PathOption,
    TemperatureOption,
)

DEFAULT_MARSFM_CHECKPOINT = BundledModelName("marsfm-native")
DEFAULT_CGSCHNET_CHECKPOINT = BundledModelName("cgschnet-chignolin")
DEFAULT_FORECAST_CHECKPOINT = BundledModelName("moljepa-world-small")
DEFAULT_COMPLEX = "mflood"

# Shared by several jobs
SEED = IntegerOption(
    keyword="seed", default=0, minimum=0, maximum=2**63 - 1, description="The same seed gives the same result."
)
DEVICE = OptionSpec(
    keyword="device",
    default=None,
    description="cpu, cuda or cuda:N.  [default: the CPU for simulate and marsfm-native; else CUDA if available]",
)
OVERWRITE = BooleanOption(keyword="overwrite", description="Replace the unmodified files of an earlier run.")
CHAINS = OptionSpec(keyword="chains", default=None, description="Keep these chains, such as A,B.  [default: all]")
MODEL_TEMPERATURE = TemperatureOption(
    keyword="temperature_kelvin", description="A temperature within the model's range.  [default: the model's]"
)

# Reading trajectories
TOPOLOGY = PathOption(keyword="top", description="The trajectories' topology: PDB, mmCIF or GRO.")
TIMESTEP = DurationOption(
    keyword="timestep_ns", description="The time between frames, such as 10ps, if the files do not store it."
)
DATA_TEMPERATURE = TemperatureOption(
    keyword="temperature_kelvin",
    description="The temperature of simulations that do not store it. Selects among mdCATH's temperatures.",
)
REPLICA_SELECTION = OptionSpec(
    keyword="replicas", default=None, description="The mdCATH replicas, such as 0,1 or 0-3.  [default: all]"
)
SPLIT = PathOption(keyword="split", description="A CSV file whose column `name` selects the proteins.")
FORCE_UNIT = OptionSpec(
    keyword="force_unit",
    default=None,
    description="The force unit of NumPy and HDF5 arrays, such as kcal/mol/A or kJ/mol/nm.",
)
LENGTH_UNIT = OptionSpec(
    keyword="length_unit",
    default=None,
    description="The length unit of NumPy and HDF5 arrays: angstrom or nm.  [default: the force unit's]",
)

# sample
CONFORMATION_COUNT = IntegerOption(
    keyword="n", default=500, minimum=1, maximum=10_000_000, description="The number of conformations."
)
ASSEMBLY = OptionSpec(keyword="assembly", default=None, description="Build this biological assembly of the file.")
APO = BooleanOption(keyword="apo", description="Remove ligands, metals and nucleic acids first.")
RAW = BooleanOption(keyword="raw", description="Skip the geometry projection; use the original solver.")

# simulate
STEP_COUNT = IntegerOption(
    keyword="steps", default=50_000, minimum=1, maximum=10**11, description="The number of steps of each replica."
)
REPLICA_COUNT = IntegerOption(
    keyword="replicas", default=8, minimum=1, maximum=4096, description="The number of independent replicas."
)
STRIDE = IntegerOption(
    keyword="stride", default=100, minimum=1, maximum=10_000, description="The number of steps between saved frames."
)
EXTENDED = BooleanOption(keyword="extended", description="Start from a straight chain.")

# featurize
COMPLEX = OptionSpec(
    keyword="complex",
    default=None,
    description=f"The simplicial complex: {', '.join(COMPLEXES)}.  [default: {DEFAULT_COMPLEX}]",
)

# forecast
HORIZON = DurationOption(keyword="horizon_ns", description="How far ahead to forecast, such as 33ns.")

# msm
LAG = DurationOption(keyword="lag_ns", description="The lag, such as 50ns.  [default: from the implied timescales]")
MSM_FEATURES = OptionSpec(
    keyword="features",
    default="auto",
    description="A complex of featurize, rg-ssf, tica or tica-torsions; auto cross-validates.",
)
STATE_COUNT = IntegerOption(
    keyword="n_states", default=10, minimum=2, maximum=500, description="The number of k-means states."
)
BURN_IN = OptionSpec(
    keyword="burn_in", default=0.0, description="The fraction of each replica to discard at its start."
)
START_COUNT = IntegerOption(
    keyword="starts",
    default=0,
    minimum=0,
    maximum=1000,
    description="Also write this many frames of each state, to sample from.",
)

# evaluate
PROTOCOL = OptionSpec(keyword="protocol", default="paper", description="paper or upstream.")
FAST_FOLDER = BooleanOption(keyword="fast_folder", description="Weight frames by a 32-state MSM.")

# train
CHECKPOINT_INTERVAL = OptionSpec(
    keyword="checkpoint_seconds", default=60.0, description="The number of seconds between checkpoints."
)

# batch
BATCH_JOB = OptionSpec(keyword="job", default="sample", description="sample, simulate, featurize or forecast.")
THREAD_COUNT = IntegerOption(
    keyword="threads", default=1, minimum=1, maximum=1024, description="The number of threads that each item uses."
)

# demo
HOST = OptionSpec(keyword="host", default="127.0.0.1", description="0.0.0.0 accepts connections from other machines.")
