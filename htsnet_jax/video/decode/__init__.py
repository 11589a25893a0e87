"""Decodes video files, frame folders and arrays into streams of timed frames."""

from collections.abc import Iterator
from itertools import dropwhile

from PIL import Image

from htsnet_jax.messages import UserError
from htsnet_jax.video.arrays import ArraySource
from htsnet_jax.video.clock import recorded_seconds
from htsnet_jax.video.decode import containers
from htsnet_jax.video.decode.files import file_frames
from htsnet_jax.video.decode.folders import folder_frames, folder_length, folder_seconds
from htsnet_jax.video.decode.frame import Frame, ImagePicture, refuse_huge
from htsnet_jax.video.recorder import Recording, recording_at, without_extension
from htsnet_jax.video.sources import Source


def read_frames(source: Source, quiet: bool = False, start_s: float = 0.0) -> Iterator[Frame]:
    """Every frame in order, broken ones too. `quiet` leaves out warnings about the clock."""
    if isinstance(source, ArraySource):
        frames = _array_frames(source)
    elif source.path.is_dir():
        frames = folder_frames(source, start_s)
    else:
        frames = file_frames(source, quiet, start_s)
    return dropwhile(lambda frame: frame.time_s < start_s, frames)


def _array_frames(source: ArraySource) -> Iterator[Frame]:
    assert source.fps
    refuse_huge(source.path, *source.array.shape[1:3])
    for i, pixels in enumerate(source.array):
        yield Frame(i / source.fps, i / len(source.array), ImagePicture(Image.fromarray(pixels)))


def count_frames(source: Source) -> int:
    """It decodes nothing."""
    if isinstance(source, ArraySource):
        return len(source.array)
    return folder_length(source) if source.path.is_dir() else len(containers.scan(source).times)


def recording_of(source: Source) -> Recording:
    """When the video began, by its path or else by its container."""
    header = containers.read_header(source)
    path = without_extension(source.path, source.name)
    return recording_at(path, None, header.seconds, header.created, source.is_numbered)


def shown_size(source: Source) -> tuple[int, int]:
    """The height and width of the first frame that can be read, in square pixels."""
    for frame in read_frames(source, quiet=True):
        if frame.picture:
            width, height = frame.picture.size
            return height, round(width * frame.picture.pixel_aspect)
    raise UserError(f"{source.path} has no frame that can be read.")


def duration(source: Source) -> float:
    """The length in seconds without any gaps in the recording. It decodes nothing."""
    if isinstance(source, ArraySource):
        assert source.fps
        return len(source.array) / source.fps
    if source.path.is_dir():
        return folder_seconds(source)
    return recorded_seconds(containers.scan(source).times)
