"""Check that `kinemol sample -n 500` wrote its files and printed only its own notes and result.

Usage: python check_sample_output.py OUTPUT_DIRECTORY STDOUT_FILE STDERR_FILE
"""

import json
import sys
from pathlib import Path

import mdtraj

output_directory, stdout_path, stderr_path = map(Path, sys.argv[1:])
notes = json.loads((output_directory / "run.json").read_text(encoding="utf-8"))["notes"]
stdout = stdout_path.read_text(encoding="utf-8")
stderr = stderr_path.read_text(encoding="utf-8")
print(stderr + stdout, end="")

if len(stdout.splitlines()) != 1 or not stdout.startswith("Wrote 500 conformations"):
    sys.exit(f"stdout must be one result line, got {stdout!r}")
if unexpected_lines := [line for line in stderr.splitlines() if line not in notes]:
    sys.exit(f"stderr must contain only the notes of run.json, got {unexpected_lines}")
if not (output_directory / "report.html").is_file():
    sys.exit(f"{output_directory} has no report.html")
frame_count = mdtraj.load(output_directory / "ensemble.xtc", top=output_directory / "topology.pdb").n_frames
if frame_count != 500:
    sys.exit(f"ensemble.xtc must have 500 frames, got {frame_count}")
