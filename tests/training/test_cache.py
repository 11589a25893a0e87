"""The cache of decoded training videos."""

import shutil

import numpy as np
import pytest

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.datasets.demo import SIZE, render
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.training.data import cache
from tests.helpers import tiny, write_video, zero


def test_the_cache_decodes_once_and_notices_a_change(scene, tmp_path, monkeypatch):
    data = shutil.copytree(scene / "train", tmp_path / "train")
    config = tiny({"machine.cache": str(tmp_path / "c")})
    sources, decoded, write = find_dataset(tmp_path, 10).train, [], cache._write_frames

    def cached(sources):
        entries = [cache.video_entry(source, config, SIZE) for source in sources]
        return cache.open_entries(entries, config.machine)

    def dying(sampler, files):
        files.samples.write(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(cache, "_write_frames", dying)
    with pytest.raises(KeyboardInterrupt):
        cached(sources[:1])
    monkeypatch.setattr(
        cache, "_write_frames", lambda s, f: decoded.append(s.source.name) or write(s, f)
    )
    cached(sources * 2)
    assert sorted(decoded) == ["walk1", "walk2", "walk3"]
    shutil.copy(data / "walk1/0003.pgm", data / "walk1/0001.pgm")
    changed = cached(find_dataset(tmp_path, 10).train)[0]
    assert decoded[3:] == ["walk1"]
    np.testing.assert_array_equal(*changed.read(0, 2))


@pytest.mark.parametrize("first", ["a", "z"])
def test_all_bad_training_files_are_named_at_once(tmp_path, first):
    (train := tmp_path / "train").mkdir()
    good = write_video(train / f"{first}.mkv", render(0, 40))
    (train / "empty.mp4").touch()
    (train / "page.avi").write_text("<html>404</html>" * 99)
    (train / "half.mkv").write_bytes(good.read_bytes()[: good.stat().st_size * 3 // 4])
    with pytest.raises(UserError) as error:
        htsnet_jax.train(tiny(), tmp_path, tmp_path / "run")
    named = sorted(line.split()[0] for line in str(error.value).splitlines())
    assert named == [str(train / name) for name in ("empty.mp4", "half.mkv", "page.avi")]


@pytest.mark.parametrize("name", ["samples.bin", "index.npz"])
def test_a_damaged_cache_entry_is_rebuilt(scene, tmp_path, name):
    config = tiny({"machine.cache": str(tmp_path)})
    entry = cache.video_entry(find_dataset(scene, 10).train[0], config, SIZE)
    (video,) = cache.open_entries([entry], config.machine)
    frames, blobs = video.read(0, video.stored), video.blobs
    zero(video.file.with_name(name))
    (video,) = cache.open_entries([entry], config.machine)
    np.testing.assert_array_equal(video.read(0, video.stored), frames)
    np.testing.assert_array_equal(video.blobs, blobs)
