"""Where a pretrained network's files are: in a folder, or on Hugging Face at one revision."""

import hashlib
from contextlib import suppress
from pathlib import Path

from evae.errors import EvaeError

DEFAULTS = {"dinov2-small": "facebook/dinov2-small", "convnext-tiny": "timm/convnext_tiny.fb_in22k"}
AUTOENCODER, AUTOENCODER_WEIGHTS = "stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors"
_REVISIONS = {
    AUTOENCODER: "31f26fdeee1355a5c34592e401dd41e45d25a493",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/convnext_tiny.fb_in22k": "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
}
_WEIGHTS = ("model*.safetensors", AUTOENCODER_WEIGHTS)
_FILES = ("config.json", "preprocessor_config.json", "model.safetensors.index.json", *_WEIGHTS)
_LONGEST_TIMEOUT = (2**31 - 1) // 1000  # Seconds. The hub's HTTP client overflows on more, and no download starts.


class UnavailableError(EvaeError):
    """The files can be had neither from the disk nor from the network."""


def is_folder(name: str) -> bool:
    return name != "auto" and Path(name).is_dir()


def source_of(name: str) -> str:
    return str(Path(name).resolve()) if is_folder(name) else DEFAULTS.get(name, name)


def folder_of(source: str, revision: str | None = None) -> Path:
    """Downloads what is missing. A revision that is on the disk needs no network."""
    if Path(source).is_dir():
        return Path(source)
    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT)

    def snapshot(*, offline: bool) -> Path:
        return Path(snapshot_download(source, revision=revision, allow_patterns=[*_FILES], local_files_only=offline))

    revision = revision or _REVISIONS.get(source)
    with suppress(OSError, ValueError):
        if revision and _is_whole(folder := snapshot(offline=True)):
            return folder
    try:
        if _is_whole(folder := snapshot(offline=False)):
            return folder
        cause = "it has no config.json or no safetensors weights, or their download was cut short."
    except Exception as error:  # The hub passes on the errors of its HTTP client, which have no common base.
        cause = str(error).strip().partition("\n")[0]
    raise UnavailableError(f"Cannot load the network {source!r}, as a folder or from Hugging Face: {cause}")


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").exists() and any(any(folder.glob(each)) for each in _WEIGHTS)


def fingerprint(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(path for pattern in _FILES for path in folder.glob(pattern)):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:32]
