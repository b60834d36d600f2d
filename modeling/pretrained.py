"""The base class of all models: saving, pushing, and loading that rejects incomplete checkpoints."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path
from typing import Any, ClassVar, Self, cast

from huggingface_hub import CommitInfo, CommitOperationAdd, HfApi
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoConfig, AutoModel, PreTrainedConfig, PreTrainedModel
from transformers.utils import logging

from kinemol.modeling.checksums import CHECKSUMS_FILE_NAME, Checksums, hash_weight_files, verify_weight_files
from kinemol.modeling.hub import CONFIG_FILE_NAME, download_weight_files, resolve_checkpoint_file
from kinemol.modeling.model_cards import CARD_FILE_NAME, hash_existing_card, is_generated_card, read_card, save_card
from kinemol.modeling.safetensors_paths import alias_utf8_path, is_utf8_path
from kinemol.utils.errors import InvalidParameterError, KinemolError
from kinemol.utils.filesystem import list_bundled_checkpoints, resolve_local_checkpoint, resolves_to_bundled_model

_STUB_MODULE_NAME = "modeling_kinemol"
CHECKPOINT_FILE_NAMES = (
    CONFIG_FILE_NAME,
    "model.safetensors",
    f"{_STUB_MODULE_NAME}.py",
    CARD_FILE_NAME,
    CHECKSUMS_FILE_NAME,
)
_PUSH_OPTIONS = (
    "repo_id",
    "revision",
    "subfolder",
    "private",
    "token",
    "commit_message",
    "commit_description",
    "create_pr",
)
_SERIALIZATION_OPTIONS = ("state_dict", "variant", "max_shard_size")


class KinemolPreTrainedModel(PreTrainedModel):
    """A transformers model that keeps its model card and checksums, and is registered with `AutoModel`."""

    alternative_file_names: ClassVar[tuple[str, ...]] = ()  # single-file checkpoints, used without a config.json
    card: str | None = None  # the README.md that came with the checkpoint, and is saved with it
    _user_card: str | None = None  # `card` as it was loaded, if it may contain text by the user

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        config_class: Any = cls.config_class
        if cls.__module__.startswith("kinemol."):
            AutoConfig.register(config_class.model_type, config_class, exist_ok=True)
            AutoModel.register(config_class, cls, exist_ok=True)

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoModel") -> None:
        """Do nothing. Registration would make transformers copy this package's source into each saved checkpoint."""

    def save_pretrained(  # type: ignore[override]
        self, save_directory: str | os.PathLike[str], push_to_hub: bool = False, **options: Any
    ) -> None:
        """Write the config, weights, card and checksums, and a module through which `AutoModel` imports kinemol.

        Args:
            save_directory: The checkpoint directory. `save_card` decides what happens to an existing README.md.
            push_to_hub: Also upload the model, to `repo_id` or else to a repository named after `save_directory`.
            **options: The keywords of `push_to_hub`, and those of transformers' `save_pretrained`.

        Raises:
            OSError: If a file cannot be written.
        """
        directory = Path(save_directory)
        config_class_name = type(self.config).__name__
        model_class_name = type(self).__name__
        push_options = {key: options.pop(key) for key in _PUSH_OPTIONS if key in options}
        # Copied, because saving empties `state_dict`.
        push_options |= {key: copy(options[key]) for key in _SERIALIZATION_OPTIONS if key in options}
        is_writer = self.should_save_on_this_rank(options.get("is_main_process", True))
        previous_checksums = _read_previous_checksums(directory) if is_writer else None
        self.config.auto_map = {
            "AutoConfig": f"{_STUB_MODULE_NAME}.{config_class_name}",
            "AutoModel": f"{_STUB_MODULE_NAME}.{model_class_name}",
        }
        type(self.config)._auto_class = None
        directory.mkdir(parents=True, exist_ok=True)  # an alias needs an existing target
        try:
            with suppress_transformers_logging(), alias_utf8_path(directory) as alias:
                super().save_pretrained(alias, **options)
        except SafetensorError as error:
            raise OSError(f"Could not write the weights in {directory}. Is the disk full? ({error})") from error
        if not is_writer:
            return
        stub_source = f"from kinemol import {config_class_name}, {model_class_name}  # noqa: F401\n"
        (directory / f"{_STUB_MODULE_NAME}.py").write_text(stub_source, encoding="utf-8")
        checksums = Checksums(hash_weight_files(directory))
        try:
            checksums = save_card(
                directory,
                self.card,
                is_generated=self.card != self._user_card,
                current=checksums,
                previous=previous_checksums,
            )
        finally:  # the previous checksums would reject the new weights
            checksums.write_file(directory / CHECKSUMS_FILE_NAME)
        if push_to_hub:
            self.push_to_hub(push_options.pop("repo_id", directory.name), **push_options)

    def push_to_hub(  # type: ignore[override]
        self,
        repo_id: str,
        *,
        revision: str | None = None,
        subfolder: str = "",
        private: bool | None = None,
        token: str | bool | None = None,
        commit_message: str | None = None,
        commit_description: str | None = None,
        create_pr: bool = False,
        state_dict: dict[str, Tensor] | None = None,
        variant: str | None = None,
        max_shard_size: int | str = "50GB",
    ) -> CommitInfo:
        """Upload the files of `save_pretrained` in one commit. A missing repository or branch is created.

        Args:
            repo_id: The repository, as "owner/name".
            revision: The branch or pull request reference. By default the main branch.
            subfolder: The directory within the repository.
            private: Whether a newly created repository is private.
            token: The Hub access token. By default the stored one.
            commit_message: The commit's subject.
            commit_description: The commit's body.
            create_pr: Whether to open a pull request instead of committing to `revision`.
            state_dict: The tensors to upload in place of the model's.
            variant: An infix for the weight file's name, as in model.VARIANT.safetensors.
            max_shard_size: The maximum size of one weight file, in bytes or as a string with a unit.
        """
        api = HfApi(token=token, library_name="kinemol")
        repo_id = api.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if revision is not None and not revision.startswith("refs/pr/"):
            api.create_branch(repo_id, branch=revision, exist_ok=True)
        with tempfile.TemporaryDirectory() as directory:
            self.save_pretrained(directory, state_dict=state_dict, variant=variant, max_shard_size=max_shard_size)
            uploads = [
                CommitOperationAdd(Path(subfolder, path.name).as_posix(), path)
                for path in sorted(Path(directory).iterdir())
            ]
            message = commit_message or f"Upload {type(self).__name__}"
            return api.create_commit(
                repo_id,
                uploads,
                commit_message=message,
                commit_description=commit_description,
                revision=revision,
                create_pr=create_pr,
            )

    @classmethod
    def _read_alternative_format(cls, path: Path) -> tuple[PreTrainedConfig, dict[str, Tensor]]:
        """Return the config and weights in a single-file checkpoint. Subclasses with such a format override this."""
        raise InvalidParameterError(f"{path} is a file.", "Give the directory that holds the model.", parameter="model")

    @classmethod
    def from_pretrained(cls, name: str | os.PathLike[str], /, **options: Any) -> Self:  # type: ignore[override]
        """Load a checkpoint completely, and verify its checksums.

        Args:
            name: A bundled name, a directory or a Hub id. `MarsFM` also takes the released Lightning checkpoint.
            **options: The keywords of transformers' `from_pretrained`, such as `revision`, `subfolder` and `token`,
                and config fields to override, such as `solver_steps`.

        Raises:
            KinemolError: If the model cannot be found or has another type, a tensor is missing, unexpected or of
                another shape, or a weight file does not match its checksum.
        """
        with translate_loading_errors(name):
            path = cls._resolve_main_file(name, options)
            card_path = None
            checksums_path = None
            if path.name == CONFIG_FILE_NAME:
                card_path = _locate_sibling_file(name, path, CARD_FILE_NAME, options)
                checksums_path = _locate_sibling_file(name, path, CHECKSUMS_FILE_NAME, options)
                model, loading_info = cls._load_transformers_format(name, path.parent, options)
            else:
                model, loading_info = cls._load_alternative_format(path, options)
        validate_loading_info(loading_info, name)
        checksums = None if checksums_path is None else Checksums.read_file(checksums_path)
        if checksums is not None:
            verify_weight_files(checksums, path.parent)
        overrides_bundled_model = name in list_bundled_checkpoints() and not resolves_to_bundled_model(name)
        model.name_or_path = f"./{name}" if overrides_bundled_model else str(name)
        model.card = None if card_path is None else read_card(card_path)
        if model.card is not None and not is_generated_card(model.card, checksums):
            model._user_card = model.card
        return model

    @classmethod
    def _resolve_main_file(cls, name: str | os.PathLike[str], options: dict[str, Any]) -> Path:
        """Return the config.json of this model type, or else the single-file checkpoint."""
        path = resolve_checkpoint_file(name, [CONFIG_FILE_NAME, *cls.alternative_file_names], options)
        if path.name != CONFIG_FILE_NAME:
            return path
        model_type = PreTrainedConfig.get_config_dict(path)[0].get("model_type")
        if model_type == cast(Any, cls.config_class).model_type:
            return path
        if model_type is None and cls.alternative_file_names:  # transformers did not write this config.json
            return resolve_checkpoint_file(name, list(cls.alternative_file_names), options)
        raise InvalidParameterError(
            f"{name} is a model of the type {model_type}, and a {cls.__name__} is needed here.", parameter="model"
        )

    @classmethod
    def _load_transformers_format(
        cls, name: str | os.PathLike[str], directory: Path, options: dict[str, Any]
    ) -> tuple[Self, dict[str, Any]]:
        """Load `name`, whose config.json is in `directory`. For a Hub id that is a snapshot in the Hub cache."""
        if not resolve_local_checkpoint(name):
            if is_utf8_path(directory):
                return cls._load_with_info(name, options)
            download_weight_files(str(name), options)  # so that the snapshot can be read through an alias
        local_options = {key: value for key, value in options.items() if key != "subfolder"}  # `directory` includes it
        with alias_utf8_path(directory) as alias:
            model, loading_info = cls._load_with_info(alias, local_options)
        model.config.name_or_path = str(directory)
        return model, loading_info

    @classmethod
    def _load_alternative_format(cls, path: Path, options: dict[str, Any]) -> tuple[Self, dict[str, Any]]:
        config, weights = cls._read_alternative_format(path)
        config_fields = config.to_dict()
        loading_options = {}
        for key, value in options.items():
            if key in config_fields:
                config_fields[key] = value
            elif key != "subfolder":  # `path` includes it
                loading_options[key] = value
        loading_options |= {"config": type(config)(**config_fields), "state_dict": weights}
        return cls._load_with_info(None, loading_options)

    @classmethod
    def _load_with_info(
        cls, source: str | os.PathLike[str] | None, options: dict[str, Any]
    ) -> tuple[Self, dict[str, Any]]:
        """Call transformers' loader, which reports mismatched tensors for `validate_loading_info` to reject."""
        return cast(
            Any, super().from_pretrained(source, output_loading_info=True, ignore_mismatched_sizes=True, **options)
        )


def _locate_sibling_file(
    name: str | os.PathLike[str], config_path: Path, file_name: str, options: dict[str, Any]
) -> Path | None:
    """Return the optional `file_name` of the checkpoint `name`, downloading it if `name` is a Hub id."""
    try:
        if resolve_local_checkpoint(name):
            return resolve_checkpoint_file(config_path.parent, [file_name], {})
        return resolve_checkpoint_file(name, [file_name], options)
    except KinemolError:
        return None


def _read_previous_checksums(directory: Path) -> Checksums | None:
    """Return the checksums of the model in `directory`, computed if it has none, or None if there is no model."""
    with suppress(KinemolError):
        return Checksums.read_file(directory / CHECKSUMS_FILE_NAME)
    weights = hash_weight_files(directory)
    return Checksums(weights, hash_existing_card(directory)) if weights else None


@contextmanager
def suppress_transformers_logging() -> Iterator[None]:
    """Hide transformers' progress bars and load reports within the context."""
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


@contextmanager
def translate_loading_errors(name: str | os.PathLike[str]) -> Iterator[None]:
    """Suppress transformers' logging, and raise read errors as a `KinemolError` that names the model `name`."""
    try:
        with suppress_transformers_logging():
            yield
    except (OSError, SafetensorError) as error:
        raise KinemolError(f"The model {name} is incomplete or damaged: {str(error).splitlines()[0]}") from error


def validate_loading_info(loading_info: dict[str, Any], name: str | os.PathLike[str]) -> None:
    """Reject a partial load of the model `name`. transformers initialises a missing tensor randomly and only logs it.

    Raises:
        KinemolError: If `loading_info` lists missing, unexpected or mismatched tensors.
    """
    tensor_names = {
        "missing": sorted(loading_info["missing_keys"]),
        "unexpected": sorted(loading_info["unexpected_keys"]),
        "of another shape": sorted(entry[0] for entry in loading_info["mismatched_keys"]),
    }
    mismatches = [f"{len(keys)} {label} ({', '.join(keys[:3])})" for label, keys in tensor_names.items() if keys]
    if mismatches:
        raise KinemolError(f"The tensors of {name} do not match its config: {'; '.join(mismatches)}.")
