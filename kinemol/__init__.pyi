# The public names. lazy_loader reads this file at run time, and supports only relative imports.

from . import homology as homology
from .app.interface import demo as demo
from .configs.cgschnet import CGSchNetConfig as CGSchNetConfig
from .configs.marsfm import MarsFMConfig as MarsFMConfig
from .configs.moljepa import MolJEPAConfig as MolJEPAConfig
from .configs.vampnet import VAMPNetConfig as VAMPNetConfig
from .inference.forecasting.esm import esm_embeddings as esm_embeddings
from .io.structure_reader import read_structure as read_structure
from .modeling.cgschnet.model import CGSchNet as CGSchNet
from .modeling.marsfm.model import MarsFM as MarsFM
from .modeling.moljepa.model import MolJEPAWorld as MolJEPAWorld
from .modeling.moljepa.model import advance as advance
from .modeling.moljepa.model import load_pretrained as load_pretrained
from .modeling.moljepa.model import prepare_coords as prepare_coords
from .modeling.vampnet.model import VAMPNet as VAMPNet
from .protein.structure import Structure as Structure
from .report import plots as plots
from .utils.errors import DomainError as DomainError
from .utils.errors import InvalidParameterError as InvalidParameterError
from .utils.errors import KinemolError as KinemolError
from .utils.errors import MissingParameterError as MissingParameterError
from .utils.errors import OutputConflictError as OutputConflictError
from .workflows.batch.planner import batch as batch
from .workflows.evaluate import evaluate as evaluate
from .workflows.featurize import Features as Features
from .workflows.featurize import featurize as featurize
from .workflows.forecast import forecast as forecast
from .workflows.msm import msm as msm
from .workflows.notes import KinemolWarning as KinemolWarning
from .workflows.sample import sample as sample
from .workflows.simulate import simulate as simulate
from .workflows.train import train as train

__version__: str
