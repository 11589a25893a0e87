"""Recognises the public benchmarks' folders, as they are downloaded.

UCSD            Train/Train001/001.tif   Test/Test001/001.tif   Test/UCSDped1.m
frames + .mat   training/frames/01/      testing/frames/01/     ped2.mat or avenue.mat
CUHK Avenue     training_videos/01.avi   testing_videos/01.avi  testing_label_mask/
ShanghaiTech    training/videos/         testing/frames/        testing/test_frame_mask/
"""

from dataclasses import dataclass
from pathlib import Path

from htsnet_jax.errors import UserError
from htsnet_jax.video.sources import entries

UCSD_FOLDER = "UCSD_Anomaly_Dataset.v1p2"
_UCSD_RATE, _SHANGHAITECH_RATE = 10.0, 24.0
_RATE_BY_LABEL_FILE = {"ped1": _UCSD_RATE, "ped2": _UCSD_RATE, "avenue": 25.0}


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
