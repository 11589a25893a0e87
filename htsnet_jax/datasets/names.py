"""Reads a video's class from its folder's name, or from a benchmark's file name."""

import re

from htsnet_jax.video.recorder.names import clean_name
from htsnet_jax.video.sources import NORMAL, Source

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
