"""Names videos by their paths where their file names would not tell them apart."""

import unicodedata
from collections import Counter
from collections.abc import Container, Sequence
from pathlib import Path

from htsnet_jax.files import absolute
from htsnet_jax.video.recorder.times import dated_depth


def clean_name(name: str) -> str:
    """Normalises a name's Unicode form, since macOS and label files store accents differently."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode()).strip()


def without_extension(path: Path, name: str) -> Path:
    """The absolute path of a video, ending in its name."""
    return absolute(path).parent / name.rpartition("/")[2]


def distinct_names(videos: Sequence[tuple[Path, str, int]]) -> list[str]:
    """Each video comes with its file's name, and with how many folders deep it was found.

    A video under a dated folder always gets its path, since tomorrow's files will have its name.
    """
    paths = [without_extension(path, name) for path, name, _ in videos]
    dated = [dated_depth(path) for path in paths]
    found = [depth + 1 for _, _, depth in videos]
    lengths = [max(own, depth) if own > 1 else 1 for own, depth in zip(dated, found, strict=True)]
    twins = Counter(str(path).casefold() for path in paths)
    while True:
        names = list(map(_last_parts, paths, lengths))
        counts = Counter(name.casefold() for name in names)
        clashing = [
            i
            for i, (name, path) in enumerate(zip(names, paths, strict=True))
            if counts[name.casefold()] > twins[str(path).casefold()]
            and lengths[i] < len(path.parts)
        ]
        if not clashing:
            return names
        for i in clashing:
            lengths[i] = max(lengths[i] + 1, found[i])


def free_name(path: Path, name: str, taken: Container[str]) -> str:
    """A longer name for a video whose own is taken. `taken` is in lower case."""
    whole = without_extension(path, name)
    longer = [_last_parts(whole, n) for n in range(name.count("/") + 2, len(whole.parts))]
    numbered = (f"{name} ({number})" for number in range(2, 2**31))
    return next(new for names in (longer, numbered) for new in names if new.casefold() not in taken)


def _last_parts(path: Path, count: int) -> str:
    return clean_name("/".join(path.parts[1:][-count:]))
