"""The lazy `plots` global of the templates."""

import subprocess
import sys

import pytest
from support.processes import build_subprocess_environment

TABLE_THEN_PLOT_SCRIPT = """
import sys
from kinemol.report.templating import render_table_page, render_template
run = {"notes": [], "seed": 0, "kinemol_version": ""}
render_table_page("A batch", "", ["score"], [(None, [0.5])], run)
print("matplotlib" in sys.modules)
run |= {"model": {"name": ""}, "settings": {"recipe": {"name": ""}}, "warnings": [], "inputs": {"ensembles": []}}
print("<svg" in render_template("training.html", run=run, losses=[2.0, 1.0]))
"""


@pytest.mark.slow
def test_matplotlib_is_imported_only_by_page_with_plots():
    arguments = [sys.executable, "-c", TABLE_THEN_PLOT_SCRIPT]
    assert subprocess.check_output(arguments, env=build_subprocess_environment(), text=True).split() == [
        "False",
        "True",
    ]
