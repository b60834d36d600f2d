"""Writing a directory that can be pushed as a Hugging Face Space. It contains its own copy of the package."""

import os
import shutil
import tomllib
from importlib import import_module, metadata
from pathlib import Path

import kinemol
from kinemol.utils.errors import OutputConflictError
from kinemol.workflows.output.directory import stage_output_directory

_README_TEMPLATE = """---
title: kinemol
sdk: gradio
sdk_version: {gradio_version}
python_version: "3.14"
app_file: space_app.py
license: apache-2.0
short_description: Protein motion in seconds
---

kinemol {kinemol_version}: ensembles from one structure, slow states, coarse-grained dynamics and forecasts.
"""
_APP_SCRIPT = "from kinemol.app.interface import demo\n\ndemo(host=None)\n"
_LINKED_SUBPACKAGES = ("configs", "modeling", "inference", "training")  # symbolic links in a checkout's kinemol/


def export_space(output: str | os.PathLike[str]) -> None:
    """Write the Space's script, README, requirements and package to the directory `output`.

    Raises:
        OutputConflictError: If `output` has files other than hidden ones.
    """
    output_directory = Path(output).expanduser()
    if output_directory.is_dir() and any(output_directory.glob("[!.]*")):
        raise OutputConflictError(f"{output_directory} is not empty.", "Choose a new directory.", parameter="output")
    text_files = {
        "README.md": _README_TEMPLATE.format(
            gradio_version=metadata.version("gradio"), kinemol_version=kinemol.__version__
        ),
        "requirements.txt": "".join(f"{requirement}\n" for requirement in _read_requirements()),
        "space_app.py": _APP_SCRIPT,
    }
    with stage_output_directory(output_directory, (), overwrite=False) as staging_directory:
        _copy_package(staging_directory)
        for name, text in text_files.items():
            (staging_directory / name).write_text(text, encoding="utf-8")


def _copy_package(directory: Path) -> None:
    ignore_names = shutil.ignore_patterns("__pycache__", *_LINKED_SUBPACKAGES)
    for module_name in ("kinemol", *(f"kinemol.{name}" for name in _LINKED_SUBPACKAGES)):
        source_directory = Path(str(import_module(module_name).__file__)).parent
        shutil.copytree(source_directory, directory.joinpath(*module_name.split(".")), ignore=ignore_names)


def _read_requirements() -> list[str]:
    """Return the dependencies from pyproject.toml in a checkout, or else from the installed distribution."""
    project_path = Path(kinemol.__file__).parent.with_name("pyproject.toml")
    if project_path.is_file() and project_path.with_name("modeling").is_dir():
        return tomllib.loads(project_path.read_text(encoding="utf-8"))["project"]["dependencies"]
    return [requirement for requirement in metadata.requires("kinemol") or () if "extra ==" not in requirement]
