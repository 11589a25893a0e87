"""The localisation metrics, against cases worked out on paper and a count of single pixels."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import htsnet_jax
from htsnet_jax.results.localisation import locate, pixel_auc, rbdc

WHOLE = (0, 0, 1, 1)


def strips(*frames, dtype=np.uint8):
    """Frames of one row."""
    return np.array(frames, dtype)[:, None]


def test_a_frame_is_found_once_two_fifths_of_its_mask_are():
    masks = strips([1, 1, 1, 1, 1, 0], [1, 1, 1, 1, 1, 0], [0] * 6, [0] * 6, dtype=bool)
    levels = strips([9, 7, 1, 1, 1, 0], [9, 2, 2, 2, 2, 9], [0, 0, 0, 0, 0, 5], [1] * 6)
    # The anomalous frames count at 7 and 2, and the normal ones at 5 and 1.
    assert pixel_auc([locate("", levels, masks, WHOLE)]) == 3 / 4


def test_rbdc_of_three_regions_in_two_frames():
    masks, levels = np.zeros((2, 1, 30), bool), np.zeros((2, 1, 30), np.uint8)
    masks[0, 0, :10] = masks[0, 0, 20:22] = masks[1, 0, :11] = True
    levels[0, 0, 0] = 200  # It overlaps by exactly a tenth, so it finds the first region.
    levels[1, 0, 0] = 150  # An eleventh, so it is false: 0.5 a frame.
    levels[0, 0, 21] = 100  # It finds the second region.
    levels[1, 0, 25] = 50  # The second false region, so the curve ends.
    assert rbdc([locate("", levels, masks, WHOLE)]) == pytest.approx(0.5 / 3 + 0.5 * 2 / 3)


@given(st.integers(0, 10_000))
def test_cells_give_what_a_count_of_pixels_gives(seed):
    rng = np.random.default_rng(seed)
    levels = (rng.integers(1, 9, (6, 3, 4)) * (rng.random((6, 3, 4)) < 0.4)).astype(np.uint8)
    masks = np.kron(rng.random((6, 6, 8)) < 0.12, np.ones((2, 2), bool))
    masks[0], masks[1, 5, 5] = False, True
    # The cells are 3 pixels wide, and leave a border of the frame out.
    pixels = np.pad(
        np.kron(levels, np.ones((3, 3), int)), [(0, 0), (3, 0), (1, 3)], constant_values=-1
    )
    located = [locate("", levels, masks, (1 / 16, 3 / 12, 13 / 16, 1))]

    def last_threshold(frame, mask):
        covered = (t for t in range(9, -2, -1) if 5 * (frame[mask] >= t).sum() >= 2 * mask.sum())
        return next(covered) if mask.any() else frame.max()

    deciding = list(map(last_threshold, pixels, masks))
    assert pixel_auc(located) == pytest.approx(roc_auc_score(masks.any(axis=(1, 2)), deciding))

    def regions(picture, structure=None):
        numbers, count = ndimage.label(picture, structure)
        return [numbers == i + 1 for i in range(count)]

    true, curve = [regions(mask, np.ones((3, 3))) for mask in masks], [(0, 0)]
    for threshold in range(1, 9):
        false = found = 0
        for frame, own in zip(pixels, true, strict=True):
            seen = regions(frame >= threshold)
            hits = [[10 * (a & b).sum() >= (a | b).sum() for a in own] for b in seen]
            false += sum(not any(row) for row in hits)
            found += sum(map(any, zip(*hits, strict=True)))
        curve.append((false, found / sum(map(len, true))))
    best = [max(rate for false, rate in curve if false <= allowed) for allowed in range(6)]
    assert rbdc(located) == pytest.approx(np.mean(best))


def test_eval_finds_masks_in_each_form_and_tells_right_from_wrong(trained, scene, tmp_path, caplog):
    data = shutil.copytree(scene, tmp_path / "data")
    video = data / "test/runner1"
    found = htsnet_jax.Model.open(trained).predict(video, 10)
    nearest = abs(found.times[:, None] - found.segment_times).argmin(axis=1)
    # These are the pixels whose own score is high, so one threshold finds exactly the masks.
    hot = found.heat_maps[nearest] * found.scores[:, None, None] > 0.5
    masks = np.kron(hot, np.ones((4, 4), bool))

    def measured(name):
        metrics = htsnet_jax.evaluate(trained, data, out=tmp_path / name, fps=10).metrics
        return metrics["masked_videos"], metrics["auc_pixel"], metrics["rbdc"]

    assert measured("none") == (0, None, None)
    (folder := data / "test" / f"{video.stem}_gt").mkdir()
    for i, mask in enumerate(masks):
        Image.fromarray(mask).save(folder / f"{i + 1:03}.bmp")
    count, *right = from_pictures = measured("pictures")
    shutil.rmtree(folder)
    np.savez_compressed(data / "masks.npz", **{video.stem: masks})
    assert measured("packed") == from_pictures
    np.savez_compressed(data / "masks.npz", **{video.stem: np.roll(masks, len(masks[0]) // 2, 1)})
    assert count == 1 and min(right) > 0.9 > 0.5 > max(measured("wrong")[1:])
    np.savez_compressed(data / "masks.npz", **{video.stem: masks[1:]})
    assert measured("short") == (0, None, None)
    assert "another number of masks" in caplog.text
    for name, wrong in (("proportions", masks.swapaxes(1, 2)), ("other frames", ~masks)):
        np.savez_compressed(data / "masks.npz", **{video.stem: wrong})
        assert measured(name) == (0, None, None)
        assert name in caplog.text
