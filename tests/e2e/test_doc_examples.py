"""Every Python block of the README, the manual and the model cards runs as written.

The blocks of one page form one script, which runs in its own process and in a directory with example input files.
The Hub, the Space and the SLURM cluster are local, and the script can resolve only the loopback's host names.
"""

import re
import shutil
from pathlib import Path

import mdtraj
import pytest
from support.processes import find_free_port

from e2e.test_hub import hub  # noqa: F401 (a fixture)
from kinemol import demo_data

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path for pattern in ("*.md", "docs/**/*.md", "kinemol/checkpoints/*/*.md") for path in ROOT.glob(pattern)
)
DOCUMENTED_SPACE_ADDRESS = "127.0.0.1:7860"

NETWORK_GUARD = """
import sys

def refuse_remote_host(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in (None, "localhost", "127.0.0.1", "::1"):
        raise OSError(f"A documented example must not need the network, but it resolved {arguments[0]!r}")

sys.addaudithook(refuse_remote_host)
"""

# The variables that docs/kinetics.md describes in its text and does not define.
HOMOLOGY_VARIABLES = """
import mdtraj

trajectory = mdtraj.load("run1.xtc", top="protein.pdb")[:20]
conformations = 10 * trajectory.xyz
xyz = conformations[0]
landmarks = trajectory.topology.select("name CA")
groups = [atom.residue.index for atom in trajectory.topology.atoms]
"""

FAKE_SLURM_MODULE = """
from distributed import LocalCluster

class SLURMCluster(LocalCluster):
    def __init__(self, **slurm_options):
        super().__init__(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)

    def scale(self, n=1, jobs=None):
        return super().scale(n)
"""


def extract_python_blocks(page):
    return re.findall(r"^```(?:python|py)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def build_script(page):
    code = "\n".join(extract_python_blocks(page))
    setup = [NETWORK_GUARD]
    if "kinemol.homology" in code:
        setup.append(HOMOLOGY_VARIABLES)
    if DOCUMENTED_SPACE_ADDRESS in code:
        port = find_free_port()
        setup.append(f"import kinemol\nkinemol.demo(port={port}, block=False)")
        code = code.replace(DOCUMENTED_SPACE_ADDRESS, f"127.0.0.1:{port}")
    return "\n".join([*setup, code])


@pytest.fixture
def example_input_files(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(demo_data.STRUCTURE, tmp_path / "protein.pdb")
    (tmp_path / "predicted").mkdir()
    shutil.copy(demo_data.STRUCTURE, tmp_path / "predicted")
    trajectory = mdtraj.load(demo_data.TRAJECTORY, top=demo_data.STRUCTURE)
    trajectory[:300].save(tmp_path / "run1.xtc")
    trajectory[300:600].save(tmp_path / "run2.xtc")
    (tmp_path / "dask_jobqueue.py").write_text(FAKE_SLURM_MODULE, encoding="utf-8")


PAGES_WITH_CODE = [page for page in PAGES if extract_python_blocks(page)]


def test_every_python_block_is_extracted():
    fence_count = sum(page.read_text(encoding="utf-8").count("```py") for page in PAGES)
    assert sum(len(extract_python_blocks(page)) for page in PAGES) == fence_count > 10


@pytest.mark.slow
@pytest.mark.usefixtures("example_input_files")
@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_python_blocks_run(page, hub, tmp_path):  # noqa: F811
    hub.run(f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n{build_script(page)}")
