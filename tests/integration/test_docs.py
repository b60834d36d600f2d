"""The docs name only files, headings, options and benchmarks that exist, and the API reference is current."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

import kinemol
from kinemol.cli.main import app

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]
TEXT_BY_PAGE = {page: page.read_text(encoding="utf-8") for page in PAGES}


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_resolve():
    links = [(page, link) for page, text in TEXT_BY_PAGE.items() for link in re.findall(r"\]\((?!http)(.+?)\)", text)]
    assert len(links) > 50
    for page, link in links:
        relative_path, _, anchor = link.partition("#")
        target = page.parent / relative_path if relative_path else page
        assert target.exists(), f"{page.name}: {link}"
        if anchor:
            assert anchor in list_anchors(target), f"{page.name}: {link}"


def test_readme_links_every_page():
    readme = TEXT_BY_PAGE[ROOT / "README.md"]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name})" not in readme] == []


def test_method_table_paths_exist():
    table = TEXT_BY_PAGE[ROOT / "docs/architecture.md"].partition("## From the papers to the code")[2]
    rows = re.findall(r"\| (`.*`) \| (`.*`) \|", table)
    assert len(rows) > 15
    paths = []
    for source_cell, test_cell in rows:
        paths += re.findall(r"`(.+?)`", source_cell)
        paths += [f"tests/{name}" for name in re.findall(r"`(.+?)`", test_cell)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_documented_commands_parse():
    root_command = typer.main.get_command(app)
    code = "".join("".join(TEXT_BY_PAGE.values()).split("```")[1::2])
    command_lines = re.findall(r"^(?:accelerate .* -m )?kinemol (.*)", code.replace("\\\n", ""), re.MULTILINE)
    assert len(command_lines) > 30
    for command_name, *arguments in map(shlex.split, command_lines):
        root_command.commands[command_name].make_context(command_name, arguments)


def test_documented_benchmarks_exist():
    commands = re.findall(r"python (benchmarks/\w+\.py) ([^`\n]*)", "".join(TEXT_BY_PAGE.values()))
    assert len(commands) > 15
    for script_path, argument_text in commands:
        source = (ROOT / script_path).read_text(encoding="utf-8")
        if "run_selected_benchmarks" in source:
            for selection in argument_text.split()[1:]:
                assert f"\ndef {selection.partition(':')[0]}(" in source, f"{script_path}: {selection}"


@pytest.fixture(scope="module")
def rendered_api_page():
    return runpy.run_path(str(ROOT / "docs/generate_api.py"))["render_page"]()


def test_api_reference_is_current(rendered_api_page):
    assert TEXT_BY_PAGE[ROOT / "docs/api.md"] == rendered_api_page, "Run: python docs/generate_api.py"


def test_api_reference_lists_every_export(rendered_api_page):
    documented_names = set(re.findall(r"^### `kinemol\.(\w+)", rendered_api_page, re.MULTILINE))
    assert set(kinemol.__all__) - documented_names - {"demo_data"} == set()
