"""Reading feature files."""

import numpy as np
import pytest

from htsnet_jax import UserError
from htsnet_jax.config import Footage
from htsnet_jax.video.features import read_features, row_edges
from htsnet_jax.video.input_spec import InputKind, InputSpec
from htsnet_jax.video.readers import reader_for
from htsnet_jax.video.sources import Source, find_inputs

ROWS = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


def test_every_form_gives_the_same_rows(tmp_path):
    np.save(tmp_path / "cube.npy", ROWS.astype(np.float16))
    np.save(tmp_path / "flat.npy", ROWS[:, 0])
    for crop in (0, 1):
        np.save(tmp_path / f"split__{crop}.npy", ROWS[:, crop])
    np.savetxt(tmp_path / "text.txt", ROWS[:, 0], newline="\r\n", encoding="utf-8-sig")
    (tmp_path / "README.txt").write_text("Extracted with I3D.")
    found = {source.name: read_features(source) for source in find_inputs([tmp_path], None)}
    one = ROWS[:, :1]
    np.testing.assert_equal(found, {"cube": ROWS, "flat": one, "text": one, "split": ROWS})


def test_crops_may_come_first_or_in_files_as_ur_dmu_saves_them(tmp_path):
    videos = {f"v{n}_i3d": np.random.default_rng(n).random((n, 10, 3), "f4") for n in (7, 10, 30)}
    for form in ("rows", "crops", "files"):
        (tmp_path / form).mkdir()
    for name, rows in videos.items():
        np.save(tmp_path / "rows" / name, rows)
        np.save(tmp_path / "crops" / name, rows.swapaxes(0, 1))
        for crop in range(10):
            np.save(tmp_path / "files" / f"{name}_{crop}", rows[:, crop])
    for folder in tmp_path.iterdir():
        found = {source.name: read_features(source) for source in find_inputs([folder], None)}
        np.testing.assert_equal(found, videos)


def test_an_incomplete_set_of_crops_is_refused(tmp_path):
    for name in ("a__0", "a__1", "a__2", "b__0", "b__2"):
        np.save(tmp_path / f"{name}.npy", ROWS[:, 0])
    with pytest.raises(UserError, match=r"b__1\.npy is missing"):
        find_inputs([tmp_path], None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (np.zeros((0, 3)), "is empty"),
        (np.full((2, 3), np.nan), "holds values that are not finite"),
        (np.zeros((2, 4)), "has features of width 4, but the run's have 3"),
        (np.zeros((7, 32, 3)), "reads as 7 rows of 32 crops"),
        (np.zeros(3), "has the shape"),
        (np.array([{}], object), "holds no array of numbers"),
        (None, "holds no array of numbers: it is empty"),
    ],
)
def test_a_faulty_file_is_named(tmp_path, content, message):
    path = tmp_path / "bad.npy"
    path.touch() if content is None else np.save(path, content)
    with pytest.raises(UserError, match=f"bad.npy {message}"):
        spec = InputSpec(InputKind.FEATURES, crops=1, feature_dim=3)
        reader_for(spec, Footage()).read(Source("bad", path))


def test_rows_map_to_frames(tmp_path):
    assert row_edges(Source("a", tmp_path), 3, 16).tolist() == [0, 16, 32, 48]
    assert row_edges(Source("a", tmp_path, frames=55), 3, 16).tolist() == [0, 16, 32, 55]
    assert row_edges(Source("a", tmp_path, frames=90), 3, None).tolist() == [0, 30, 60, 90]
    with pytest.raises(UserError, match="Give --frames-per-row"):
        row_edges(Source("a", tmp_path), 3, None)
    with pytest.raises(UserError, match="are for 900 frames"):
        row_edges(Source("a", tmp_path, frames=900), 3, 16)
