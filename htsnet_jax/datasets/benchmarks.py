"""Recognises the public benchmarks' folders as they are downloaded, and the classes in names.

UCSD            Train/Train001/001.tif   Test/Test001/001.tif   Test/UCSDped1.m
frames + .mat   training/frames/01/      testing/frames/01/     ped2.mat or avenue.mat
CUHK Avenue     training_videos/01.avi   testing_videos/01.avi  testing_label_mask/
ShanghaiTech    training/videos/         testing/frames/        testing/test_frame_mask/
"""

import re
from dataclasses import dataclass
from pathlib import Path

from htsnet_jax.messages import UserError
from htsnet_jax.video.recorder import clean_name
from htsnet_jax.video.sources import NORMAL, Source
from htsnet_jax.video.tree import entries

UCSD_FOLDER = "UCSD_Anomaly_Dataset.v1p2"
_UCSD_RATE, _SHANGHAITECH_RATE = 10.0, 24.0
_RATE_BY_LABEL_FILE = {"ped1": _UCSD_RATE, "ped2": _UCSD_RATE, "avenue": 25.0}
ANOMALOUS = "anomalous"
"""The class of an anomalous video whose kind is not known."""

_UCF_CRIME = re.compile(
    r"(?:Normal_Videos_?|(?P<class>Abuse|Arrest|Arson|Assault|Burglary|Explosion|Fighting"
    r"|RoadAccidents|Robbery|Shooting|Shoplifting|Stealing|Vandalism))[0-9]+_x264(?![0-9])"
)
_XD_VIOLENCE = re.compile(r"_label_(A|B[12456]|G)(?:-(?:0|B[12456]|G))*(?![^\W_])")
_XD_CLASSES = {
    "A": NORMAL,
    "B1": "Fighting",
    "B2": "Shooting",
    "B4": "Riot",
    "B5": "Abuse",
    "B6": "CarAccident",
    "G": "Explosion",
}
_SHANGHAITECH = re.compile(r"(?:0[1-9]|1[0-3])_[0-9]{3}(?P<anomalous>[0-9])?(?:_i3d)?")
_NEGATED_NORMAL = re.compile(r"\b(?:ab|a|para|un|non|not|no) ?normal")
_NORMAL = re.compile(
    r"\bnormal(?:s|e|es|videos?|clips?)?\b"
    r"|^(?:non|not|no|without) ?(?:abnormal|anomal|violen|fight|crim|event|incident|accident)"
)


@dataclass(frozen=True)
class Benchmark:
    train: Path
    test: Path
    labels: Path | None
    fps: float | None = None


def scene_folder(root: Path, part: str | None) -> Path:
    """The chosen scene's folder if `root` is the UCSD archive, or else `root` itself."""
    root = root / UCSD_FOLDER if (root / UCSD_FOLDER).is_dir() else root
    scenes = sorted(path for path in root.glob("UCSDped[12]") if path.is_dir())
    if not scenes:
        return root
    if len(chosen := [path for path in scenes if part in (None, path.name)]) != 1:
        raise UserError(
            f"{root} holds {' and '.join(path.name for path in scenes)}. Choose one with "
            f"--data {scenes[0]}, or with --config ucsd_ped1 or ucsd_ped2."
        )
    return chosen[0]


def recognise(root: Path) -> Benchmark | None:
    if scripts := sorted(root.glob("Test/UCSDped[12].m")):
        return Benchmark(root / "Train", root / "Test", scripts[0], _UCSD_RATE)
    if (root / "testing_videos").is_dir():
        places = (root, root / "ground_truth_demo", root.parent / "ground_truth_demo")
        masks = [path for place in places if (path := place / "testing_label_mask").is_dir()]
        labels = masks[0] if masks else _mat_file(root)
        return Benchmark(root / "training_videos", root / "testing_videos", labels)
    if not (test := root / "testing" / "frames").is_dir():
        return None
    train = root / "training" / "frames"
    train = train if train.is_dir() else root / "training" / "videos"
    if (frame_masks := root / "testing" / "test_frame_mask").is_dir():
        return Benchmark(train, test, frame_masks, _SHANGHAITECH_RATE)
    labels = _mat_file(root)
    return Benchmark(
        train, test, labels, _RATE_BY_LABEL_FILE.get(labels.stem.lower()) if labels else None
    )


def rate_of(folder: Path) -> float | None:
    """The frame rate of a folder of frames that is part of a benchmark."""
    found = (recognise(root) for root in folder.resolve().parents[1:3])
    return next((benchmark.fps for benchmark in found if benchmark), None)


def _mat_file(root: Path) -> Path | None:
    found = [path for path in entries(root) if path.suffix.lower() == ".mat"]
    if len(found) > 1:
        raise UserError(f"{found[0]} and {found[1].name} could both be the labels. Keep one there.")
    return found[0] if found else None


def class_of_folder(name: str) -> str:
    """NORMAL for names such as NormalVideos, Training_Normal_Videos_Anomaly and NonViolence."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    return NORMAL if _NORMAL.search(_NEGATED_NORMAL.sub("abnormal", words)) else clean_name(name)


def class_in_name(source: Source) -> str | None:
    """The class that a benchmark's file name states. Of several, it is the first."""
    if match := _XD_VIOLENCE.search(source.name):
        return _XD_CLASSES[match[1]]
    if match := _UCF_CRIME.match(source.name):
        return match["class"] or NORMAL
    # A recorder could name its own videos like this, so it counts only for features.
    features = source.is_features or source.name != video_name(source.name)
    if features and (match := _SHANGHAITECH.fullmatch(source.name)):
        return ANOMALOUS if match["anomalous"] else NORMAL
    return None


def is_xd_violence(source: Source) -> bool:
    return bool(_XD_VIOLENCE.search(source.name))


def video_name(source_name: str) -> str:
    """The name that a label file uses, without what a feature extractor added."""
    return source_name.removesuffix("_i3d")
