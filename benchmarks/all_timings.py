"""Run every timing benchmark that needs only this checkout. It takes a little over an hour on an idle machine.

pip install ".[benchmarks]"
python benchmarks/all_timings.py ../shared/data
"""

import subprocess
import sys
from pathlib import Path

for script_name in ("interfaces", "hardware", "speed", "peers", "homology", "scaling"):
    print(f"\n# {script_name}", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{script_name}.py"), sys.argv[1]], check=True)
