"""Strips of frames, and the threads that read ahead."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import htsnet_jax
from htsnet_jax.datasets.demo import render
from htsnet_jax.scoring.stages import strips_of
from tests.helpers import write_video

CLIP = render(3, 90, "cart", (20, 60))


@given(
    st.lists(st.sampled_from(["next", "invalid", "still"]), min_size=1, max_size=8),
    st.integers(1, 7),
)
def test_strips_hold_every_segment_and_share_the_frames_of_an_unbroken_run(kinds, stride):
    segments = [
        {"next": i * stride + np.arange(1, 6), "invalid": None, "still": np.full(5, -i)}[kind]
        for i, kind in enumerate(kinds)
    ]
    strips = list(strips_of(segments, np.zeros(5, int), 8, stride))
    found = [
        frames[start : start + 5] for frames, starts, count in strips for start in starts[:count]
    ]
    for expected, own in zip(segments, found, strict=True):
        assert expected is None or own.tolist() == expected.tolist()
    assert {len(strip.frames) for strip in strips} == {5 + 7 * min(5, stride)}
    assert len(strips) == 1 or set(kinds) != {"next"}


def test_an_interrupted_predict_leaves_no_reader_running(trained, tmp_path, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    clips = [write_video(tmp_path / f"{i}.mp4", np.tile(CLIP[i:], (12, 1, 1))) for i in range(3)]
    monkeypatch.setattr("htsnet_jax.scoring.stream.StreamScorer.push", interrupted)
    with pytest.raises(KeyboardInterrupt):
        htsnet_jax.predict(trained, clips, tmp_path / "out")
    assert not [thread for thread in threading.enumerate() if "_read" in thread.name]
