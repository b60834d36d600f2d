"""Downloading mdCATH domains from the Hugging Face Hub."""

from collections.abc import Collection, Sequence
from pathlib import Path

from kinemol.io import mdcath
from kinemol.io.trajectory_reader import TrajectorySource, get_source_path
from kinemol.utils.errors import KinemolError, MissingParameterError

_HUB_PATH_PREFIX = ("hf:", "datasets")  # the `Path.parts` of hf://datasets


def download_hub_sources(sources: Sequence[TrajectorySource], names: Collection[str] | None) -> list[TrajectorySource]:
    """Replace each hf://datasets/OWNER/NAME[/DOMAIN] in `sources` with domain files in the Hub's cache.

    Args:
        sources: Hub addresses, and other sources, which are returned unchanged.
        names: The domains to download for an address without DOMAIN.

    Raises:
        MissingParameterError: If an address has no DOMAIN and `names` is None.
        KinemolError: If the download fails, or the repository has none of the domains.
    """
    local_sources: list[TrajectorySource] = []
    for source in sources:
        path = get_source_path(source)
        if path is not None and path.parts[:2] == _HUB_PATH_PREFIX:
            local_sources += _download_domains(path.parts[2:], names)
        else:
            local_sources.append(source)
    return local_sources


def _download_domains(address_parts: Sequence[str], names: Collection[str] | None) -> list[Path]:
    from huggingface_hub import snapshot_download

    address = f"hf://datasets/{'/'.join(address_parts)}"
    repository_id = "/".join(address_parts[:2])
    domain_names = address_parts[2:3] or names
    if domain_names is None:
        raise MissingParameterError(
            "All of mdCATH is 3 TB.", f"Select domains with $split, or one with {address}/DOMAIN.", parameter="split"
        )
    patterns = [f"*{mdcath.FILE_NAME_PREFIX}{name}.h5" for name in domain_names]
    try:
        snapshot_directory = Path(snapshot_download(repository_id, repo_type="dataset", allow_patterns=patterns))
    except (OSError, ValueError) as error:
        raise KinemolError(f"Cannot fetch {address}: {str(error).strip().splitlines()[0]}") from error
    cached_paths = sorted(snapshot_directory.rglob(f"{mdcath.FILE_NAME_PREFIX}*.h5"))
    paths = [path for path in cached_paths if mdcath.read_domain_name(path) in domain_names]
    if not paths:
        raise KinemolError(f"{address} has none of the domains {', '.join(sorted(domain_names)[:5])}.")
    return paths
