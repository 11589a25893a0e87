"""Decodes video files and frame folders into streams of timed frames."""

from collections.abc import Iterator

from htsnet_jax.errors import UserError
from htsnet_jax.video.clock import recorded_seconds
from htsnet_jax.video.decode import containers
from htsnet_jax.video.decode.files import file_frames
from htsnet_jax.video.decode.folders import folder_frames, folder_seconds
from htsnet_jax.video.decode.frame import Frame
from htsnet_jax.video.sources import Source


def read_frames(source: Source, quiet: bool = False) -> Iterator[Frame]:
    """Every frame in order, broken ones too. `quiet` leaves out warnings about the clock."""
    return folder_frames(source) if source.path.is_dir() else file_frames(source, quiet)


def shown_size(source: Source) -> tuple[int, int]:
    """The height and width of the first frame that can be read, in square pixels."""
    for frame in read_frames(source, quiet=True):
        if frame.picture:
            height, width = frame.picture.pixels(False).shape
            return height, round(width * frame.picture.pixel_aspect)
    raise UserError(f"{source.path} has no frame that can be read.")


def duration(source: Source) -> float:
    """The length in seconds without any gaps in the recording. It decodes nothing."""
    if source.path.is_dir():
        return folder_seconds(source)
    return recorded_seconds(containers.scan(source).times)
