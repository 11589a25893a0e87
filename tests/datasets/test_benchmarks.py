"""The benchmarks' layouts and label files: miniatures, and the real files if at hand."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from htsnet_jax import UserError
from htsnet_jax.config import Footage
from htsnet_jax.datasets.benchmarks import rate_of
from htsnet_jax.datasets.labels.read import read_labels
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.datasets.splits import read_split
from htsnet_jax.video.resample import FrameSampler
from htsnet_jax.video.sources import Source, find_inputs
from tests.helpers import tree

FRAMES = 255


def cells(*arrays):
    holder = np.empty((1, len(arrays)), object)
    for i, array in enumerate(arrays):
        holder[0, i] = array
    return holder


def spans(truth):
    return [(r.start, r.end) for r in truth.ranges]


def write_form(form, folder, ranges, flags):
    """Labels for one video. Gives their path and the video's name."""
    if form == "ucsd":
        listed = ", ".join(f"{a}:{b}" for a, b in ranges)
        text = f"TestVideoFile = {{}};\r\nTestVideoFile{{end+1}}.gt_frame = [{listed}];\r\n"
        (folder / "UCSDped1.m").write_text(text)
        return folder / "UCSDped1.m", "Test001"
    if form == "gt":
        savemat(folder / "ped2.mat", {"gt": cells(np.array(ranges, np.uint8).T)})
        return folder / "ped2.mat", "01"
    if form == "keys":
        savemat(folder / "avenue.mat", {"01": flags.astype(int)})
        return folder / "avenue.mat", "01"
    if form == "volumes":
        savemat(folder / "1_label.mat", {"volLabel": cells(*(np.eye(2) * f for f in flags))})
        return folder, "01"
    if form == "npy":
        np.save(folder / "01_0014.npy", flags.astype(np.uint8))
        return folder, "01_0014"
    if form == "ucf":
        ends = "  ".join(f"{a}  {b}" for a, b in [*ranges, (-1, -1)][:2])
        (folder / "a.txt").write_text(f"\ufeffAbuse028_x264.mp4  Abuse  {ends}  \r\n\r\n")
        return folder / "a.txt", "Abuse028_x264"
    name = "Bad.Boys.1995__#01-11_v=x_label_B1-0-0"
    (folder / "a.txt").write_text(f"{name}.mp4 " + " ".join(f"{a - 1} {b}" for a, b in ranges))
    return folder / "a.txt", name


@pytest.mark.parametrize("form", ["ucsd", "gt", "keys", "volumes", "npy", "ucf", "xd"])
@given(st.lists(st.lists(st.integers(1, FRAMES), min_size=2, max_size=2), min_size=1, max_size=2))
def test_each_form_gives_back_the_frames_that_were_written(tmp_path_factory, form, pairs):
    ranges, number = [sorted(pair) for pair in pairs], np.arange(1, FRAMES + 1)
    flags = np.any([(a <= number) & (number <= b) for a, b in ranges], axis=0)
    path, name = write_form(form, tmp_path_factory.mktemp(form), ranges, flags)
    truth = read_labels(path).match([Source(name, Path(name))])[name]
    np.testing.assert_array_equal(truth.per_frame(name, number / 10), flags)


def test_labels_never_turn_a_mismatch_into_normal(tmp_path):
    def match(form, *others):
        (folder := tmp_path / f"{form}{len(list(tmp_path.iterdir()))}").mkdir()
        path, name = write_form(form, folder, [(1, 2)], np.ones(9, bool))
        return read_labels(path).match([Source(n, Path(n)) for n in (name, *others)])

    with pytest.raises(UserError, match="1 entries for 2 videos"):
        match("ucsd", "Test002")
    with pytest.raises(UserError, match="no entry for 01_001"):
        match("npy", "01_001")
    with pytest.raises(UserError, match="no entry for b_label_G"):
        match("xd", "b_label_G")
    assert not match("xd", "b_label_A")["b_label_A"].ranges
    with pytest.raises(UserError, match="labels for 9 frames, but 01 has 8"):
        match("keys")["01"].per_frame("01", np.arange(8.0))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mat", "not a mat file" * 20, "cannot be read as a MATLAB file"),
        ("a.m", "TestVideoFile{end+1}.gt_frame = [1:2:9];", "line 1 must read"),
        ("a.txt", "a.mp4 Abuse 1 2 -1 -1\nb.mp4 Abuse 1", "line 2 must hold"),
    ],
)
def test_faulty_annotations_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        read_labels(tmp_path / name)


@pytest.mark.parametrize(
    ("train", "test", "labels", "fps"),
    [
        ("training/frames/01/000.jpg", "testing/frames/01/000.jpg", "ped2.mat", 10),
        ("training/frames/01/000.jpg", "testing/frames/01/000.jpg", "other.mat", None),
        ("training_videos/01.avi", "testing_videos/01.avi", "testing_label_mask/1_label.mat", None),
        ("training/videos/01.avi", "testing/frames/01/0.jpg", "testing/test_frame_mask/01.npy", 24),
    ],
)
def test_layouts_are_recognised(tmp_path, train, test, labels, fps):
    dataset = find_dataset(tree(tmp_path, train, test, labels))
    assert [s.name for s in dataset.train + dataset.test] == ["01", "01"]
    assert dataset.labels in (tmp_path / labels, (tmp_path / labels).parent)
    assert dataset.test[0].fps == fps


def test_the_ucsd_archive(tmp_path):
    inside = ("Train/Train001/001.tif", "Test/Test001/001.tif", "Test/Test001_gt/001.bmp")
    for scene in ("UCSDped1", "UCSDped2"):
        scripts = (f"Test/{name}" for name in (f"{scene}.m", f"{scene}.m~", f"._{scene}.m"))
        tree(tmp_path / "UCSD_Anomaly_Dataset.v1p2" / scene, *inside, *scripts, ".DS_Store")
    with pytest.raises(UserError, match="Choose one"):
        find_dataset(tmp_path)
    dataset = find_dataset(tmp_path, part="UCSDped2")
    found = [(s.name, s.fps) for s in dataset.train + dataset.test]
    assert (found, dataset.labels.name) == ([("Train001", 10), ("Test001", 10)], "UCSDped2.m")
    assert rate_of(dataset.test[0].path) == 10
    assert [s.name for s in find_inputs([dataset.labels.parent], None)] == ["Test001"]


def test_real_label_files(real_data):
    formats = real_data / "formats"
    ours = read_labels(real_data / "ucsd-ped1/labels.csv").named.values()
    assert [*map(spans, read_labels(formats / "ucsd/UCSDped1.m").ordered)] == [*map(spans, ours)]

    ped2 = [spans(truth) for truth in read_labels(formats / "ucsd/ped2.mat").ordered]
    assert ped2[0] == [(61, 180)]
    assert sum(b - a + 1 for video in ped2 for a, b in video) == 1648

    avenue = read_labels(formats / "avenue/avenue.mat").named
    assert (len(avenue), avenue["01"].frames) == (21, 1439)

    masks = formats / "shanghaitech/test_frame_mask"
    found = read_labels(masks).named["01_0014"].per_frame("", np.arange(265.0))
    np.testing.assert_array_equal(found, np.load(masks / "01_0014.npy"))
    roles = read_split(formats / "shanghaitech/SH_Train.txt")[1]
    assert (roles["train/01_001"], roles["test/01_0014"], len(roles)) == ("test", "train", 437)

    ucf = read_labels(formats / "ucf-crime/Temporal_Anomaly_Annotation.txt").named
    assert (len(ucf), spans(ucf["Abuse028_x264.mp4"])) == (290, [(165, 240)])

    xd = read_labels(formats / "xd-violence/annotations.txt")
    names = [name.removesuffix(".mp4") for name in xd.named]
    matched = xd.match([Source(name, Path(name)) for name in names])
    assert len(matched) == 500
    assert spans(matched["v=S-7rRLrxnVQ__#1_label_B4-0-0"]) == [(1, 1517), (1971, 3038)]


def test_real_frames_with_their_broken_one(real_data, caplog):
    reader = FrameSampler(
        Source("a", real_data / "formats/ucsd/Test017", fps=10), Footage(), (158, 238)
    )
    assert (len(list(reader)), len(reader.times)) == (20, 40)
    assert ["142.tif" in message for message in caplog.messages] == [True]
