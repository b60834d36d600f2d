"""Run the paper's Task 1 (CATH class of a replica) and Task 2 (observables of a frame), split by protein.

python benchmarks/representations.py DATA_DIRECTORY [--frames 20] [--steps 300] [--temperature 450]

DATA_DIRECTORY holds an index.csv, mdCATH's HDF5 files, or both. Classes come from any labels.csv below it, with the
columns name and cath_class. Task 1 uses the labelled proteins, and Task 2 those with several frames.
"""

import argparse
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.model_selection import GroupKFold
from torch import nn

import kinemol
from kinemol.configs.recipe import OptimiserSettings
from kinemol.data.discovery import discover_datasets
from kinemol.data.heavy_atom_dataset import load_heavy_atom_datasets
from kinemol.data.replicas import ReplicaSet
from kinemol.homology import COMPLEXES, StructureElements, diagrams
from kinemol.io import mdcath
from kinemol.metrics import observables
from kinemol.modeling.layers import build_mlp
from kinemol.protein.residue_frames import PHI_INDEX, PSI_INDEX
from kinemol.protein.structure import Structure
from kinemol.training.trainer import train_model
from kinemol.utils.tables import read_table

OBSERVABLE_NAMES = ("FNC", "Rg", "RMSD", "SSF")
CATH_CLASS_COUNT = 4
SPLIT_COUNT = 3
MIN_PROTEIN_COUNT = 8
HIDDEN_WIDTHS = [256, 128, 64, 32, 16]


@dataclass(eq=False)
class LabelledReplica:
    structure: Structure
    atom14_xyz: np.ndarray  # (frame_count, residue_count, 14, 3)
    class_index: int | None

    @cached_property
    def observable_values(self):
        """The values of `OBSERVABLE_NAMES`, with shape (frame_count, 4)."""
        calpha_xyz = self.atom14_xyz[:, :, 1]
        return np.column_stack(
            [
                observables.compute_native_contact_fraction(calpha_xyz, calpha_xyz[0]),
                observables.compute_heavy_atom_radius_of_gyration(self.structure, self.atom14_xyz),
                observables.compute_rmsd(calpha_xyz, calpha_xyz[0]),
                observables.compute_secondary_structure_fraction(self.structure, self.atom14_xyz),
            ]
        )

    @cached_property
    def diagrams_by_complex(self):
        atom_xyz = self.atom14_xyz[:, self.structure.atom_mask]
        landmark_indices = self.structure.atom_index[:, 1]
        residue_indices = self.structure.atom_residue_indices
        return {
            name: [diagrams(xyz, landmark_indices, residue_indices, name) for xyz in atom_xyz] for name in COMPLEXES
        }

    @cached_property
    def convnet_inputs(self):
        """The sine and cosine of φ and ψ, and the centred Cα in nm, with shape (frame_count, 7, residue_count)."""
        torsions = self.structure.compute_torsions(self.atom14_xyz)[:, :, PHI_INDEX : PSI_INDEX + 1]
        calpha_xyz = self.atom14_xyz[:, :, 1]
        centred_xyz = calpha_xyz - calpha_xyz.mean(axis=1, keepdims=True)
        channels = np.concatenate([torsions.reshape(len(torsions), -1, 4), centred_xyz / 10], axis=-1)
        return torch.tensor(channels).float().mT


def iterate_replicas(data_directory, temperature_kelvin, labelled_names):
    """Yield (protein name, structure, atom14 coordinates) of each replica, and of each labelled single structure."""
    domain_paths = mdcath.list_domain_files(data_directory)
    if domain_paths:
        for spec in discover_datasets(domain_paths, temperature_kelvin=temperature_kelvin):
            replica_set = ReplicaSet(spec.sources)
            for atom14_xyz in replica_set.map_chunks(np.asarray):
                yield spec.name, replica_set.structure, atom14_xyz
    if (data_directory / "index.csv").is_file():
        for dataset in load_heavy_atom_datasets(discover_datasets([data_directory])):
            if dataset.frames is not None:
                yield dataset.name, dataset.structure, dataset.frames
        for row in read_table(data_directory / "index.csv", ["name", "kind", "path"]):
            if row["kind"] == "structure_heavy" and row["name"] in labelled_names:
                structure = kinemol.read_structure(data_directory / row["path"])
                yield row["name"], structure, structure.xyz_angstrom[None]


def load_replicas(data_directory, max_frame_count, temperature_kelvin):
    rows = (row for path in data_directory.rglob("labels.csv") for row in read_table(path, ["name", "cath_class"]))
    class_indices = {row["name"]: int(row["cath_class"]) - 1 for row in rows if row["cath_class"]}
    replicas = []
    for name, structure, atom14_xyz in iterate_replicas(data_directory, temperature_kelvin, class_indices):
        stride = math.ceil(len(atom14_xyz) / max_frame_count)
        replicas.append(LabelledReplica(structure, atom14_xyz[::stride].copy(), class_indices.get(name)))
    return replicas


class ConvNet(nn.Module):
    """The paper's baseline on per-residue inputs. It takes a list of inputs, since their lengths differ."""

    def __init__(self, output_count):
        super().__init__()
        self.layers = nn.Sequential()
        for input_width, output_width in ((7, 16), (16, 64), (64, 256)):
            self.layers.extend([nn.Conv1d(input_width, output_width, 7, padding=3), nn.ReLU()])
        self.head = nn.Linear(256, output_count)

    def forward(self, inputs):
        return torch.stack([self.head(self.layers(channels).mean(dim=-1)) for channels in inputs])


def train_and_predict(network, inputs, targets, is_training_row, step_count, batch_size, seed):
    """Train with the paper's optimiser, and predict the other rows. Integer `targets` are classes, and are balanced."""
    training_targets = targets[is_training_row]
    is_classification = targets.dtype.kind == "i"
    loss_function: nn.Module
    if is_classification:
        class_counts = np.bincount(training_targets, minlength=CATH_CLASS_COUNT)
        loss_function = nn.CrossEntropyLoss(torch.tensor(1 / class_counts.clip(1)).float())
        target_tensor = torch.tensor(targets)
    else:
        loss_function = nn.MSELoss()
        target_tensor = torch.tensor((targets - training_targets.mean()) / training_targets.std()).float()[:, None]
    training_indices = np.flatnonzero(is_training_row)

    def predict(row_indices):
        return network(inputs[row_indices] if torch.is_tensor(inputs) else [inputs[index] for index in row_indices])

    def compute_losses(rng):
        row_indices = rng.choice(training_indices, batch_size)
        yield loss_function(predict(row_indices), target_tensor[row_indices])

    train_model(network, compute_losses, OptimiserSettings(step_count, 1e-3, 1e-4, warmup_steps=1, ema_decay=0), seed)
    with torch.no_grad():
        outputs = predict(np.flatnonzero(~is_training_row)).numpy()
    if is_classification:
        return outputs.argmax(axis=1)
    return outputs[:, 0] * training_targets.std() + training_targets.mean()


def evaluate_split(replicas: list[LabelledReplica], is_classification, step_count, seed):
    """Return {(representation, model): score per target}, with a quarter of the proteins held out.

    Classification has one row per replica, and regression one per frame.
    """
    torch.manual_seed(seed)
    sequences = [replica.structure.sequence for replica in replicas]
    shuffled_sequences = np.random.default_rng(seed).permutation(sorted(set(sequences)))
    is_training_replica = np.isin(sequences, shuffled_sequences[len(shuffled_sequences) // 4 :])
    training_replicas = [replicas[index] for index in np.flatnonzero(is_training_replica)]
    row_counts = [1 if is_classification else len(replica.atom14_xyz) for replica in replicas]
    is_training_row = is_training_replica.repeat(row_counts)
    training_groups = np.repeat(sequences, row_counts)[is_training_row]
    folds = list(GroupKFold(3).split(training_groups, groups=training_groups))

    def stack_rows(replica_arrays):
        if is_classification:
            return np.stack([array.mean(axis=0) for array in replica_arrays])
        return np.concatenate(replica_arrays)

    observable_values = stack_rows([replica.observable_values for replica in replicas])
    features_by_representation = {}
    if is_classification:
        target_columns = [np.array([replica.class_index for replica in replicas])]
        features_by_representation["Rg, SSF, FNC, RMSD"] = observable_values
    else:
        target_columns = list(observable_values.T)
    for complex_name in COMPLEXES:
        elements = StructureElements(random_state=seed)
        elements.fit([replica.diagrams_by_complex[complex_name][0] for replica in training_replicas])
        features_by_representation[complex_name] = stack_rows(
            [elements.transform(replica.diagrams_by_complex[complex_name]) for replica in replicas]
        )
    convnet_inputs = []
    for replica, row_count in zip(replicas, row_counts, strict=True):
        convnet_inputs.extend(replica.convnet_inputs[:row_count])

    compute_score = balanced_accuracy_score if is_classification else r2_score
    output_count = CATH_CLASS_COUNT if is_classification else 1
    scores = defaultdict(list)
    for targets in target_columns:
        training_targets = targets[is_training_row]
        constant = np.bincount(training_targets).argmax() if is_classification else training_targets.mean()
        predictions = {("a constant", ""): np.full((~is_training_row).sum(), constant)}
        for representation, features in features_by_representation.items():
            training_features = features[is_training_row]
            standardized = (features - training_features.mean(axis=0)) / (training_features.std(axis=0) + 1e-3)
            if is_classification:
                linear = LogisticRegressionCV(Cs=np.logspace(-3, 1, 5), cv=folds, class_weight="balanced", max_iter=300)
            else:
                linear = RidgeCV(np.logspace(0, 5, 6), cv=folds)
            linear.fit(standardized[is_training_row], training_targets)
            predictions[representation, "linear"] = linear.predict(standardized[~is_training_row])
            network = build_mlp([standardized.shape[1], *HIDDEN_WIDTHS, output_count])
            predictions[representation, "MLP"] = train_and_predict(
                network, torch.tensor(standardized).float(), targets, is_training_row, step_count, 64, seed
            )
        predictions["φ, ψ and Cα", "ConvNet"] = train_and_predict(
            ConvNet(output_count), convnet_inputs, targets, is_training_row, step_count, 8, seed
        )
        for key, predicted in predictions.items():
            scores[key].append(compute_score(targets[~is_training_row], predicted))
    return scores


def print_task_table(title, replicas: list[LabelledReplica], is_classification, step_count):
    protein_count = len({replica.structure.sequence for replica in replicas})
    print(f"\n{title}: {protein_count} proteins, {sum(len(replica.atom14_xyz) for replica in replicas)} frames\n")
    if protein_count < MIN_PROTEIN_COUNT:
        print(f"A split needs at least {MIN_PROTEIN_COUNT} proteins.")
        return
    split_scores = [evaluate_split(replicas, is_classification, step_count, seed) for seed in range(SPLIT_COUNT)]
    column_names = ["Balanced accuracy"] if is_classification else [f"R² {name}" for name in OBSERVABLE_NAMES]
    print(f"| Representation | Model | {' | '.join(column_names)} |\n" + "|---" * (2 + len(column_names)) + "|")
    for key in split_scores[0]:
        columns = np.array([scores[key] for scores in split_scores]).T
        cells = (f"{values.mean():.2f} ± {values.std(ddof=1):.2f}" for values in columns)
        print(f"| {' | '.join(key)} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--frames", type=int, default=20, help="maximum frames per replica")
    parser.add_argument("--steps", type=int, default=300, help="training steps per network")
    parser.add_argument("--temperature", type=int, default=450, help="selects mdCATH's replicas, in K")
    arguments = parser.parse_args()
    replicas = load_replicas(arguments.data_directory, arguments.frames, arguments.temperature)
    labelled_replicas = [replica for replica in replicas if replica.class_index is not None]
    multi_frame_replicas = [replica for replica in replicas if len(replica.atom14_xyz) > 1]
    print_task_table("Task 1", labelled_replicas, is_classification=True, step_count=arguments.steps)
    print_task_table("Task 2", multi_frame_replicas, is_classification=False, step_count=arguments.steps)


if __name__ == "__main__":
    main()
