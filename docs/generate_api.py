"""Write docs/api.md from the docstrings of the public names. It reads the source without importing it.

python docs/generate_api.py
"""

import textwrap
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE_PATH = ROOT / "docs" / "api.md"
LINE_WIDTH = 120
HEADER = """# API reference

`python docs/generate_api.py` generates this page. To change it, edit a docstring and run that command."""

CHECKPOINT_METHOD_NAMES = ["from_pretrained", "save_pretrained", "push_to_hub"]
WORLD_METHOD_NAMES = ["encode", "generate_3d", "distogram", "descriptors", "forces", "electrostatics"]
# Only the listed methods are public. Listing a name here makes it part of the stable interface.
NAMES_BY_SECTION = {
    "Jobs": ["sample", "simulate", "featurize", "msm", "forecast", "evaluate", "train", "batch", "demo"],
    "Structures and features": ["read_structure", "Structure", "Features", "Features.load"],
    "Models": [
        "MarsFM",
        "CGSchNet",
        "CGSchNet.forward",
        "VAMPNet",
        "MolJEPAWorld",
        *(f"MolJEPAWorld.{name}" for name in WORLD_METHOD_NAMES),
        "load_pretrained",
        "prepare_coords",
        "esm_embeddings",
        "advance",
    ],
    "Loading and saving any model": [f"MarsFM.{name}" for name in CHECKPOINT_METHOD_NAMES],
    "Configs": ["MarsFMConfig", "CGSchNetConfig", "MolJEPAConfig", "VAMPNetConfig"],
    "Homology": ["homology.masked_flood", "homology.diagrams", "homology.StructureElements"],
    "Plots": [
        "plots.flexibility",
        "plots.compactness",
        "plots.residue_maps",
        "plots.principal_motions",
        "plots.implied_timescales",
        "plots.chapman_kolmogorov",
        "plots.forecast_skill",
        "plots.free_energy_surface",
        "plots.distributions",
        "plots.persistence_diagrams",
        "plots.ramachandran",
        "plots.state_map",
        "plots.curves",
    ],
    "Errors": [
        "KinemolError",
        "MissingParameterError",
        "InvalidParameterError",
        "DomainError",
        "OutputConflictError",
        "KinemolWarning",
    ],
}
JOBS_WITH_RESULT_CLASS = ("msm", "forecast")
LIST_SECTION_KINDS = ("parameters", "other parameters", "attributes", "returns", "yields", "raises", "warns")


def format_signature(function, display_name):
    """Return the call signature of `function`, without annotations or the bound parameter."""
    parameters = []
    has_keyword_separator = False
    for parameter in function.parameters:
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is griffe.ParameterKind.var_positional:
            parameters.append(f"*{parameter.name}")
            has_keyword_separator = True
        elif parameter.kind is griffe.ParameterKind.var_keyword:
            parameters.append(f"**{parameter.name}")
        else:
            if parameter.kind is griffe.ParameterKind.keyword_only and not has_keyword_separator:
                parameters.append("*")
                has_keyword_separator = True
            default = "" if parameter.default is None else f"={parameter.default}"
            parameters.append(f"{parameter.name}{default}")
    signature = f"{display_name}({', '.join(parameters)})"
    return textwrap.fill(signature, LINE_WIDTH, subsequent_indent="    ", break_on_hyphens=False)


def format_docstring(docstring):
    """Return the Markdown blocks of a Google-style docstring."""
    blocks = []
    for section in docstring.parse("google", warnings=False, returns_multiple_items=False, returns_named_value=False):
        kind = section.kind.value
        if kind == "text":
            blocks.append(section.value)
        elif kind == "admonition":
            blocks.append(f"**{section.title}:** {section.value.description}")
        elif kind == "examples":
            blocks += [f"```text\n{text}\n```" for _, text in section.value]
        elif kind in LIST_SECTION_KINDS:
            lines = []
            for item in section.value:
                label = item.annotation if kind in ("raises", "warns") else item.name
                prefix = f"`{label}`: " if label else ""
                lines.append(f"- {prefix}{' '.join(item.description.split())}")
            blocks += [f"**{kind.capitalize()}**", "\n".join(lines)]
        else:
            raise ValueError(f"Unsupported docstring section {kind!r} in {docstring.parent.path}")
    return blocks


def format_config_defaults(config_class):
    defaults = [
        f"{name}={attribute.value}"
        for name, attribute in config_class.members.items()
        if not name.startswith("_") and attribute.is_attribute and attribute.value is not None
    ]
    return textwrap.fill(", ".join(defaults), LINE_WIDTH, break_on_hyphens=False)


def format_object(definition, heading):
    """Return the Markdown blocks of a function or class: heading, signature and docstring."""
    blocks = [f"### {heading}"]
    if definition.is_function:
        blocks.append(f"```text\n{format_signature(definition, definition.name)}\n```")
    if definition.docstring is not None:
        blocks += format_docstring(definition.docstring)
    if definition.name.endswith("Config"):
        blocks += ["**Defaults**", f"```text\n{format_config_defaults(definition)}\n```"]
    return blocks


def render_page():
    """Return the text of docs/api.md."""
    package = griffe.load("kinemol", search_paths=[ROOT], allow_inspection=False)
    blocks = [HEADER]
    for title, names in NAMES_BY_SECTION.items():
        blocks.append(f"## {title}")
        for name in names:
            blocks += format_object(package[name], f"`kinemol.{name}`")
            if name in JOBS_WITH_RESULT_CLASS:
                result_class = package.modules_collection[package[name].returns.canonical_path]
                blocks += format_object(result_class, f"Result of `kinemol.{name}`")
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
