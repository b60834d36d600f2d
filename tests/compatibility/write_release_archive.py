"""Write release_0_2_1.tar.xz. Only kinemol 0.2.1 may write it, so the archive never changes with the code.

Usage: PYTHONPATH=CHECKOUT_OF_0_2_1 python write_release_archive.py ../shared/data
"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import mdtraj
import numpy as np
import test_release_files as cases
import torch
from transformers import EsmConfig, EsmForMaskedLM

import kinemol
from kinemol import demo_data

RECIPES = {
    "marsfm": 'extends = "pairs"\n[model]\nembed_dim = 8\nmha_heads = 2\nnum_layers = 1\nipa_head_dim = 4\n',
    "vampnet": 'extends = "laptop"\n[model]\nn_elements = 8\nhidden_dims = [16]\n',
    "cgschnet": 'extends = "laptop"\n[model]\nwidth = 8\n[data]\nbeads_per_step = 200\nrounds = 2\n'
    "steps_per_round = 4\nbead_steps = 100000\nbins = 5\n",
    "moljepa": 'extends = "laptop"\n[model]\nesm_model = "random-esm"\nembed_dim = 8\nhidden_dim = 8\nnum_layers = 1\n'
    "pool_heads = 2\nhead_width = 16\n[data]\npairs_per_step = 8\nhead_steps = 5\nreal_pairs = 500\n"
    "generated_pairs = 200\n",
}
BUNDLED_NAMES = ["marsfm-native", "marsfm-mflood-chignolin", "cgschnet-chignolin", "moljepa-world-small"]


def write_json(path, value):
    Path(path).write_text(json.dumps(value), encoding="utf-8")


def write_inputs(data_directory):
    shutil.copy(demo_data.STRUCTURE, cases.STRUCTURE)
    shutil.copy(cases.ARCHIVE.parents[2] / "examples/ubiquitin.pdb", "inputs")
    mdtraj.load(demo_data.TRAJECTORY, top=demo_data.STRUCTURE)[:300].save(cases.TRAJECTORY)
    Path("inputs/manifest.csv").write_text("name,path\npeptide,chignolin.pdb\n", encoding="utf-8")
    for kind, text in RECIPES.items():
        Path(f"recipes/{kind}.toml").write_text(f"{text}[optimiser]\nsteps = 12\n", encoding="utf-8")
    # These serve only to train the MolJEPA-World checkpoint, with its force head, and are not archived.
    shutil.copy(data_directory / "chignolin_md/topology.pdb", "topology.pdb")
    with np.load(min(data_directory.glob("chignolin_md/train_?_ca.npz"))) as arrays:
        np.savez("forces.npz", coords=arrays["coords"][:3000], forces=arrays["forces"][:3000])
    torch.manual_seed(0)
    config = EsmConfig(
        vocab_size=33, hidden_size=480, num_hidden_layers=1, num_attention_heads=20, intermediate_size=1920,
        position_embedding_type="rotary", token_dropout=True, emb_layer_norm_before=False, pad_token_id=1,
        mask_token_id=32,
    )  # fmt: skip
    EsmForMaskedLM(config).save_pretrained("random-esm")


@contextlib.contextmanager
def interrupt_call(module, function_name, call_number):
    """Stop the enclosed job as Ctrl-C would, at the given call of a library function."""
    effects = [mock.DEFAULT] * (call_number - 1) + [KeyboardInterrupt]
    with (
        mock.patch.object(module, function_name, wraps=getattr(module, function_name), side_effect=effects),
        contextlib.suppress(KeyboardInterrupt),
    ):
        yield


def write_training_runs():
    kinemol.train(
        "moljepa", ["forces.npz"], "checkpoints/moljepa", top="topology.pdb", recipe="recipes/moljepa.toml",
        temperature_kelvin=390, timestep_ns=0.002, force_unit="kcal/mol/A",
    )  # fmt: skip
    losses = {}
    for kind in RECIPES:
        output = "unarchived" if kind == "moljepa" else f"checkpoints/{kind}"
        with mock.patch("torch.save", wraps=torch.save) as save:
            cases.run_training(kind, output)
        losses[kind] = cases.read_json(f"{output}/run.json")["final_training_loss"]
        with interrupt_call(torch, "save", save.call_count - 1):
            cases.run_training(kind, f"stopped/{kind}")
    write_json("expected/losses.json", losses)


def write_job_runs():
    output_keys = {}
    for name, job in cases.JOBS.items():
        job(f"runs/{name}")
        output_keys[name] = sorted(entry for entry in cases.collect_output_keys(f"runs/{name}") if is_fixed(*entry))
    write_json("expected/output_keys.json", output_keys)
    shutil.rmtree("runs/train")  # a copy of checkpoints/marsfm
    shutil.rmtree("runs/forecast/model", ignore_errors=True)
    # A batch item records its input's absolute path. item.json records this file's size, so the length is kept.
    record = Path("runs/batch/peptide/run.json")
    scratch = os.fsencode(Path.cwd())
    record.write_bytes(record.read_bytes().replace(scratch, b"/project".ljust(len(scratch), b"_")))
    with interrupt_call(np, "savez", 3):
        cases.run_simulation("stopped/simulate")


def is_fixed(file_name, key):
    """Tell whether an output's name is independent of the data. An adapted model is written only if it scores best."""
    return not file_name.startswith("model/") and not (file_name.endswith("item.json") and key.startswith("files."))


def write_expected_values():
    for name in cases.COMPUTATIONS:
        np.savez(f"expected/{name}.npz", **cases.run_computation(name))
    shapes = {}
    for name in BUNDLED_NAMES:
        tensors = cases.load_checkpoint(name.partition("-")[0], name).state_dict()
        shapes[name] = {key: list(value.shape) for key, value in tensors.items()}
    write_json("expected/tensor_shapes.json", shapes)


def clear_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    if kinemol.__version__ != "0.2.1":
        sys.exit(f"kinemol.__version__ must be 0.2.1, got {kinemol.__version__}")
    data_directory = Path(sys.argv[1]).resolve()
    directory_names = ["inputs", "recipes", "checkpoints", "runs", "stopped", "expected"]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["XDG_CACHE_HOME"] = f"{scratch}/cache"
        for name in directory_names:
            Path(name).mkdir()
        write_inputs(data_directory)
        write_training_runs()
        write_job_runs()
        write_expected_values()
        with tarfile.open(cases.ARCHIVE, "w:xz", preset=7) as archive:
            for name in directory_names:
                archive.add(name, filter=clear_owner)


if __name__ == "__main__":
    main()
