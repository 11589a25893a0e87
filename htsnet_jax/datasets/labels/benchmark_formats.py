"""A reader for each benchmark's own label format."""

import re
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from htsnet_jax.datasets.labels.per_frame import load_array, truth_from_flags, truth_from_masks
from htsnet_jax.datasets.labels.truth import Labels, Range, Truth
from htsnet_jax.files import read_lines
from htsnet_jax.messages import UserError
from htsnet_jax.video.tree import entries

_NUMBER = r"[0-9]{1,9}"
UCF_CRIME = re.compile(
    rf"(?P<name>\S+)\s+(?:(?P<frames>{_NUMBER})\s+)?[^\W\d]\w*(?P<ends>(?:\s+-?{_NUMBER}){{4}})"
)
XD_VIOLENCE = re.compile(rf"(?P<name>\S+_label_\S+)(?P<ends>(?:\s+{_NUMBER}\s+{_NUMBER})*)")
_UCSD = re.compile(r"TestVideoFile\s*\{\s*end\s*\+\s*1\s*\}\.gt_frame\s*=\s*\[(.*)\]\s*;?")
_UCSD_SPAN = re.compile(rf"({_NUMBER})(?::({_NUMBER}))?")


def lines_of(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, with its file and line number for messages."""
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def _pairs(match: re.Match[str]) -> list[tuple[int, int]]:
    ends = [int(end) for end in match["ends"].split()]
    return list(zip(ends[::2], ends[1::2], strict=True))


def read_ucf_crime(path: Path) -> Labels:
    """A name, in some copies a frame count, a class, and two ranges with -1 for none."""
    named: dict[str, Truth] = {}
    for where, line in lines_of(path):
        if not (match := UCF_CRIME.fullmatch(line)):
            raise UserError(f"{where} must hold a name, a class and two ranges, as the first does.")
        truth = Truth(where, frames=int(match["frames"]) if match["frames"] else None)
        ranges = [Range(*pair, where) for pair in _pairs(match) if pair != (-1, -1)]
        named.setdefault(match["name"], truth).ranges += ranges
    return Labels(path, named, unlisted=None)


def read_xd_violence(path: Path) -> Labels:
    """A name and its ranges, which count from 0 and exclude their ends."""
    named: dict[str, Truth] = {}
    for where, line in lines_of(path):
        if not (match := XD_VIOLENCE.fullmatch(line)):
            raise UserError(f"{where} must hold a name and pairs of frames, as the first does.")
        ranges = [Range(start + 1, end, where) for start, end in _pairs(match) if start != end]
        named.setdefault(match["name"], Truth(where)).ranges += ranges
    return Labels(path, named, unlisted="_label_A")


def read_ucsd(path: Path) -> Labels:
    """A MATLAB script with a line for each test clip. It is read, never run."""
    ordered = []
    for where, line in lines_of(path):
        if "gt_frame" not in (code := line.partition("%")[0].strip()):
            continue
        match = _UCSD.fullmatch(code)
        spans = re.sub(r"\s*:\s*", ":", match[1]).replace(",", " ").split() if match else ["?"]
        found = [span for text in spans if (span := _UCSD_SPAN.fullmatch(text))]
        if len(found) < len(spans):
            raise UserError(f"{where} must read TestVideoFile{{end+1}}.gt_frame = [5:90, 140:200];")
        ordered.append(Truth(where, [Range(int(s[1]), int(s[2] or s[1]), where) for s in found]))
    if not ordered:
        raise UserError(f"{path} has no gt_frame line, so it holds no labels.")
    return Labels(path, ordered=ordered)


def read_mat(path: Path) -> Labels:
    """A MATLAB file in one of two forms.

    The key `gt` holds a 2xN array of starts and ends for each video, in order. Without that key,
    each key is a video's name, and holds a 0 or 1 for each frame.
    """
    content = _load_mat(path)
    if "gt" not in content:
        named = {
            key: truth_from_flags(value, f"{path}, key {key}") for key, value in content.items()
        }
        return Labels(path, named, unlisted=None)
    ordered = []
    for number, cell in enumerate(content["gt"].ravel(), start=1):
        where = f"{path}, video {number}"
        if np.size(cell) and (np.shape(cell)[:-1] != (2,) or cell.dtype.kind not in "uif"):
            raise UserError(f"{where} must be a row of starts above a row of ends.")
        pairs = np.reshape(cell, (2, -1)).T.tolist()
        ordered.append(Truth(where, [Range(start, end, where) for start, end in pairs]))
    return Labels(path, ordered=ordered)


def read_folder(folder: Path) -> Labels:
    """NAME.npy or NAME.txt, a 0 or 1 a frame; or Avenue's 1_label.mat, a pixel mask a frame."""
    named, files = {}, entries(folder)
    # Beside arrays, a text file is a note.
    kind = ".npy" if any(path.suffix.lower() in (".npy", ".mat") for path in files) else ".txt"
    for path in files:
        if path.suffix.lower() == kind and path.stem.lower() != "readme":
            if load_array(path).ndim == 3:
                named[path.stem] = truth_from_masks(partial(load_array, path), str(path))
            else:
                named[path.stem] = truth_from_flags(load_array(path), str(path))
        elif match := re.fullmatch(r"([0-9]+)_label\.mat", path.name):
            named[match[1].zfill(2)] = truth_from_masks(partial(_avenue_masks, path), str(path))
    if not named:
        raise UserError(
            f"{folder} holds no NAME.npy, NAME.txt or N_label.mat. Name the label file itself."
        )
    return Labels(folder, named, unlisted=None)


def _avenue_masks(path: Path) -> np.ndarray:
    return _load_mat(path).get("volLabel", np.zeros(0)).ravel()


def _load_mat(path: Path) -> dict[str, Any]:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        return {key: value for key, value in loadmat(path).items() if not key.startswith("__")}
    except (
        MatReadError,
        ValueError,
        OSError,
        IndexError,
        NotImplementedError,
        zlib.error,
    ) as error:
        raise UserError(f"{path} cannot be read as a MATLAB file up to v7.2: {error}.") from None
