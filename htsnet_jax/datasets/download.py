"""Fetches a benchmark's archive, or a backbone's weights."""

import hashlib
import http.client
import tarfile
import urllib.error
import urllib.request
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from htsnet_jax.checks import PathArgument, checked
from htsnet_jax.datasets.benchmarks import UCSD_FOLDER
from htsnet_jax.files import atomic_folder, hash_files
from htsnet_jax.messages import UserError, log, progress_bar

_TIMEOUT_S = 30
_FILE = "model.safetensors"


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str
    folder: str
    """What it unpacks to."""


DOWNLOADS = {
    "ucsd": Download(
        "http://www.svcl.ucsd.edu/projects/anomaly/UCSD_Anomaly_Dataset.tar.gz",
        "2329af326951f5097fdd114c50e853957d3e569493a49d22fc082a9fd791915b",
        UCSD_FOLDER,
    )
}


@checked
def download(name: str, out: PathArgument) -> Path:
    """Downloads a benchmark into `out`, unless its archive is there, and gives its folder."""
    if name not in DOWNLOADS:
        raise UserError(f"{name} cannot be downloaded. Choose from: {', '.join(DOWNLOADS)}.")
    archive, out = DOWNLOADS[name], Path(out)
    file, unpacked = out / archive.url.rpartition("/")[2], out / archive.folder
    if unpacked.exists():
        log.info(f"{unpacked} is there already, and was left as it is.")
        return unpacked
    out.mkdir(parents=True, exist_ok=True)
    if file.exists():
        _verify(file, archive, f"{file} is not the released archive. Remove it and try again.")
    else:
        with atomic_folder(out) as folder:
            by_hand = f"Fetch it by hand, save it as {file} and run this command again."
            _fetch(archive.url, folder / file.name, by_hand)
            _verify(folder / file.name, archive, f"{archive.url} sent another file. {by_hand}")
    with atomic_folder(out) as folder, tarfile.open(file) as tar:
        try:
            wanted = [m for m in tar if Path(m.name).parts[:1] == (archive.folder,)]
            tar.extractall(folder, wanted, filter="data")
        except tarfile.TarError as error:
            raise UserError(f"{file} cannot be unpacked safely: {error}.") from None
    return unpacked


def _fetch(url: str, path: Path, advice: str) -> None:
    try:
        with (
            urllib.request.urlopen(url, timeout=_TIMEOUT_S) as response,
            path.open("wb") as file,
            progress_bar("Downloading", response.length) as update,
        ):
            while chunk := response.read(1 << 20):
                update(advance=file.write(chunk))
    except (
        urllib.error.URLError,
        http.client.HTTPException,
        ConnectionError,
        TimeoutError,
    ) as error:
        raise UserError(f"{url} cannot be reached ({error}). {advice}") from None


def _verify(path: Path, archive: Download, message: str) -> None:
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != archive.sha256:
            raise UserError(f"The SHA-256 does not match: {message}")


@dataclass(frozen=True)
class Backbone:
    """A file of weights. It is read and hashed once, when first needed."""

    path: Path

    @cached_property
    def digest(self) -> str:
        return hash_files([self.path])

    @cached_property
    def tensors(self) -> dict[str, np.ndarray]:
        try:
            return load_file(self.path)
        except (SafetensorError, TypeError) as error:
            raise UserError(f"{self.path} cannot be read ({error}). Fetch it again.") from None


def find_backbone(name: str, setting: str = "encoder.backbone", instead: str = "") -> Backbone:
    """Finds or downloads the weights. Only safetensors are read: other formats are pickles."""
    if (folder := Path(name).expanduser()).is_dir():
        if not (folder / _FILE).is_file():
            raise UserError(f"The folder {folder} holds no {_FILE}, which --{setting} needs.")
        return Backbone(folder / _FILE)
    if folder.is_absolute() or name.startswith("."):
        raise UserError(f"--{setting} is {name}, but there is no such folder.")
    import huggingface_hub

    try:
        return Backbone(Path(huggingface_hub.hf_hub_download(name, _FILE)))
    except Exception as error:  # A cut download raises the errors of whichever client made it.
        raise UserError(
            f"{name} could not be fetched from Hugging Face ({type(error).__name__}). "
            f"Try again with a network, or put its {_FILE} in a folder and give "
            f"that as --{setting}.{instead}"
        ) from None
