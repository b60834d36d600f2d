"""The project's metadata agrees with its code and with the environment that the tests run in."""

import ast
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from support.processes import build_subprocess_environment

import kinemol

REPOSITORY_ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
RUNTIME_REQUIREMENTS = [Requirement(line) for line in PROJECT["dependencies"]]
CUDA_REQUIREMENTS = [Requirement(line) for line in PROJECT["optional-dependencies"]["cuda"]]
TEST_REQUIREMENTS = [Requirement(line) for line in PROJECT["optional-dependencies"]["test"]]


def find_imported_packages(directory_names):
    """Return the top-level names of all absolute imports in the named directories, except the standard library's."""
    module_names = set()
    for path in (path for name in directory_names for path in (REPOSITORY_ROOT / name).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                module_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                module_names.add(node.module)
    return {name.partition(".")[0] for name in module_names} - sys.stdlib_module_names


def find_undeclared_packages(package_names, requirements):
    declared_names = {canonicalize_name(requirement.name) for requirement in requirements}
    distributions = metadata.packages_distributions()
    return {
        name for name in package_names if declared_names.isdisjoint(map(canonicalize_name, distributions.get(name, [])))
    }


def test_requires_python_accepts_only_the_pinned_minor_version():
    pinned_version = (REPOSITORY_ROOT / ".python-version").read_text(encoding="utf-8").strip()
    accepted_versions = SpecifierSet(PROJECT["requires-python"]).filter(f"3.{minor}" for minor in range(8, 20))
    assert list(accepted_versions) == [pinned_version] == ["3.14"]


@pytest.mark.parametrize("requirement", RUNTIME_REQUIREMENTS + TEST_REQUIREMENTS, ids=lambda value: value.name)
def test_installed_version_satisfies_lower_bound(requirement):
    assert [specifier.operator for specifier in requirement.specifier] == [">="]
    assert metadata.version(requirement.name) in requirement.specifier


def test_runtime_imports_are_declared():
    package_names = find_imported_packages(["kinemol", "configs", "modeling", "inference", "training"])
    assert "torch" in package_names
    assert find_undeclared_packages(package_names - {"kinemol"}, RUNTIME_REQUIREMENTS + CUDA_REQUIREMENTS) == set()


def test_test_imports_are_declared():
    local_names = {"kinemol", "benchmarks", "tests"} | {path.stem for path in (REPOSITORY_ROOT / "tests").rglob("*")}
    package_names = find_imported_packages(["tests"]) - local_names
    assert "pytest" in package_names
    assert find_undeclared_packages(package_names, RUNTIME_REQUIREMENTS + TEST_REQUIREMENTS) == set()


def test_import_loads_no_submodule_or_numpy():
    script = "import sys, kinemol; print([name for name in sys.modules if name.startswith(('kinemol.', 'numpy'))])"
    assert subprocess.check_output([sys.executable, "-c", script], env=build_subprocess_environment()) == b"[]\n"


@pytest.mark.slow
def test_every_name_in_stub_resolves():
    for name in kinemol.__all__:
        assert getattr(kinemol, name).__name__.rpartition(".")[2] == name


@pytest.mark.parametrize(
    "name", ["DomainError", "InvalidParameterError", "MissingParameterError", "OutputConflictError"]
)
def test_error_subclasses_are_exported(name):
    assert issubclass(getattr(kinemol, name), kinemol.KinemolError)


def test_warning_category_is_exported():
    assert issubclass(kinemol.KinemolWarning, UserWarning)
