"""The weakly supervised benchmarks and their feature sets as released, and per-frame labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import htsnet_jax
from htsnet_jax import UserError
from htsnet_jax.datasets.benchmarks import class_of_folder
from htsnet_jax.datasets.labelled import with_labels
from htsnet_jax.datasets.labels.read import read_labels
from htsnet_jax.datasets.layout import find_dataset
from htsnet_jax.video.features import read_features
from htsnet_jax.video.sources import Source
from tests.helpers import tree

ANNOTATION = (
    "Abuse028_x264.mp4  Abuse  15  24  -1  -1\nNormal_Videos_003_x264.mp4  Normal" + " -1" * 4
)
UCF = [["Abuse", "normal"], ["Abuse", "normal"]]


def classes(dataset):
    return [sorted(source.category for source in part) for part in (dataset.train, dataset.test)]


def spans(labelled):
    return {k: [(r.start, r.end) for r in truth.ranges] for k, truth in labelled.truths.items()}


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)


@pytest.mark.parametrize(
    "name",
    [
        "Normal",
        "NORMAL",
        "normals",
        "NormalVideos",
        "normal_videos",
        "Training_Normal_Videos_Anomaly",
        "NormalVideos2",
        "Training-Normal-Videos-Part-1",
        "NonViolence",
        "non-anomalous",
        "no_anomaly",
        "NonFight",
    ],
)
def test_a_folder_that_says_it_is_normal_is(name):
    assert class_of_folder(name) == "normal"


@pytest.mark.parametrize(
    "name",
    [
        "Abnormal",
        "AbNormal",
        "not_normal",
        "non-normal",
        "anormal",
        "Paranormal",
        "no_helmet",
        "Normalised",
    ],
)
def test_other_folders_are_classes(name):
    assert class_of_folder(name) == name


def test_ucf_crime_s_own_folders(tmp_path, caplog):
    tree(
        tmp_path,
        *(f"Anomaly-Videos-Part-1/Abuse/Abuse{n}_x264.mp4" for n in ("001", "028")),
        "Training-Normal-Videos-Part-1/Normal_Videos001_x264.mp4",
        "Testing_Normal_Videos_Anomaly/Normal_Videos_003_x264.mp4",
        "Normal_Videos_for_Event_Recognition/Normal_Videos_003_x264.mp4",
    )
    with pytest.raises(UserError, match="annotation file"):
        find_dataset(tmp_path)
    (tmp_path / "Temporal_Anomaly_Annotation_for_Testing_Videos.txt").write_text(ANNOTATION)
    assert classes(find_dataset(tmp_path)) == UCF
    tree(tmp_path, "Anomaly-Videos-Part-1/Arson/Arson002_x264.mp4", "Splits/Anomaly_Train.txt")
    listed = "Abuse/Abuse001_x264.mp4\r\nTraining_Normal_Videos_Anomaly/Normal_Videos001_x264.mp4"
    (tmp_path / "Splits/Anomaly_Train.txt").write_text(listed)
    labelled = with_labels(find_dataset(tmp_path))
    assert classes(labelled.dataset) == UCF
    assert spans(labelled) == {"Abuse028_x264": [(15, 24)], "Normal_Videos_003_x264": []}
    assert "1 videos are left out" in caplog.text


@pytest.mark.parametrize(
    "folders", [("train", "test"), ("1-1004", "videos"), ("i3d/RGB", "i3d/RGBTest")]
)
def test_xd_violence_s_classes_are_in_its_names(tmp_path, folders):
    train, test = folders
    tree(tmp_path, *(f"{train}/A.Film__#1_label_{x}.mp4" for x in ("A", "G-B2-0", "B1-0-0")))
    tree(tmp_path, f"{test}/v=a__#1_label_B4-0-0.mp4", f"{test}/b_label_A.mp4")
    if "RGB" in train:
        tree(tmp_path, "i3d/Flow/A.Film__#1_label_A.mp4", "i3d/FlowTest/b_label_A.mp4")
    (tmp_path / "annotations.txt").write_text("v=a__#1_label_B4-0-0 0 40")
    labelled = with_labels(find_dataset(tmp_path))
    assert classes(labelled.dataset) == [["Explosion", "Fighting", "normal"], ["Riot", "normal"]]
    assert spans(labelled) == {"v=a__#1_label_B4-0-0": [(1, 40)], "b_label_A": []}


def test_vadclip_has_ten_crops_to_train_and_one_to_test(tmp_path):
    for name, rows, crops in (
        ("Abuse/Abuse001", 3, range(10)),
        ("Abuse/Abuse028", 2, [5]),
        ("Training_Normal_Videos_Anomaly/Normal_Videos001", 3, range(10)),
        ("Testing_Normal_Videos_Anomaly/Normal_Videos_003", 4, [5]),
    ):
        for crop in crops:
            save(tmp_path / f"{name}_x264__{crop}.npy", np.ones((rows, 6)))
    (tmp_path / "Temporal_Anomaly_Annotation.txt").write_text(ANNOTATION)
    for name in ("gt_ucf", "gt_label_ucf"):
        np.save(tmp_path / name, np.zeros(96))
    dataset = with_labels(find_dataset(tmp_path)).dataset
    assert classes(dataset) == UCF
    assert [read_features(s).shape[1] for s in dataset.train + dataset.test] == [10, 10, 1, 1]
    assert [source.frames_per_row for source in dataset.test] == [16, 16]


def test_rtfm_s_flat_labels_have_the_anomalous_videos_first(tmp_path):
    for part, name, rows in (
        *(("Train", "01_0014", 3), ("Train", "01_002", 3)),
        *(("Test", "01_001", 2), ("Test", "01_0015", 3), ("Test", "02_0128", 1)),
    ):
        save(tmp_path / f"SH_{part}_ten_crop_i3d/{name}_i3d.npy", np.ones((rows, 10, 6)))
    flags = np.isin(np.arange(96), [2, 3, 60])
    np.save(tmp_path / "gt-sh.npy", flags.astype(float))
    labelled = with_labels(find_dataset(tmp_path))
    assert classes(labelled.dataset)[0] == ["anomalous", "normal"]
    assert spans(labelled) == {"01_0015_i3d": [(3, 4)], "02_0128_i3d": [(13, 13)], "01_001_i3d": []}
    for wrong, message in ((flags[:-1], "labels for 95 frames"), (~flags, "in no order")):
        np.save(tmp_path / "gt-sh.npy", wrong)
        with pytest.raises(UserError, match=message):
            with_labels(find_dataset(tmp_path))


def test_frames_under_a_wrapper_with_a_label_file_for_each_video(tmp_path):
    tree(tmp_path, "train/frames/01/0.jpg", "test/frames/01/0.jpg", "gt/01.txt")
    (tmp_path / "gt/01.txt").write_text("0\n1\n1\n")
    labelled = with_labels(find_dataset(tmp_path))
    assert [(s.name, s.category) for s in labelled.dataset.train] == [("01", "normal")]
    assert spans(labelled) == {"01": [(2, 3)]}


def test_the_frames_of_several_videos_in_one_folder_are_named_as_such(tmp_path):
    (folder := tmp_path / "Train/Abuse").mkdir(parents=True)
    for name in (f"Abuse00{video}_x264_{frame}" for video in (1, 2) for frame in (0, 10)):
        Image.new("L", (32, 32)).save(folder / f"{name}.png")
    with pytest.raises(UserError, match="holds the frames of 2 videos"):
        htsnet_jax.train(None, tmp_path, tmp_path / "run")


@pytest.mark.parametrize("form", ["flat.npy", "flat.txt", "rows.csv", "zero.csv", "a.npz", "files"])
@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=9), min_size=1, max_size=11))
def test_each_per_frame_form_gives_back_its_frames(tmp_path_factory, form, flags):
    path, videos = (
        tmp_path_factory.mktemp("flags") / form,
        {f"v{i:02}": x for i, x in enumerate(flags)},
    )
    if form.startswith("flat"):
        (np.save if form == "flat.npy" else np.savetxt)(path, np.concatenate(flags))
    elif form.endswith("csv"):
        first = int(form == "rows.csv")
        lines = [f"{k},{i},{x:d}" for k, own in videos.items() for i, x in enumerate(own, first)]
        path.write_text("\n".join(["Video,Frame,Label", *lines[::-1]]))
    elif form == "a.npz":
        np.savez(path, **videos)
    else:
        path.mkdir()
        for name, own in videos.items():
            (path / f"{name}.txt").write_text("\ufeff" + "".join(f"{x:d}\r\n" for x in own))
    truths = read_labels(path).match([Source(k, path, frames=len(x)) for k, x in videos.items()])
    assert {
        k: truths[k].per_frame(k, np.zeros(len(x))).tolist() for k, x in videos.items()
    } == videos


def test_nameless_labels_are_refused_if_the_order_is_in_doubt(tmp_path):
    np.save(tmp_path / "a.npy", [0, 0, 0, 1])

    def match(*names):
        return read_labels(tmp_path / "a.npy").match([Source(k, tmp_path, frames=2) for k in names])

    for names in ("ba", ("v2", "v10")):
        with pytest.raises(UserError, match="several orders"):
            match(*names)
    with pytest.raises(UserError, match="in no order"):
        match("01_0015_i3d", "01_0025_i3d")
    assert match("01_001_i3d", "01_0015_i3d")["01_0015_i3d"].ranges


def test_validation_labels_are_in_the_common_file_or_their_own(tmp_path):
    tree(tmp_path, "train/a.mp4", "test/b.mp4", "val/b.mp4", "val/c.mp4")
    (tmp_path / "labels.csv").write_text("video,start_frame,end_frame\nb,1,2\nc,3,4")

    def counts():
        labelled = with_labels(find_dataset(tmp_path), subset=True)
        assert spans(labelled) == {"b": [(1, 2)]}
        return {name: len(truth.ranges) for name, truth in labelled.val_truths.items()}

    with pytest.raises(UserError, match=r"val/labels\.csv"):
        counts()
    (tmp_path / "val/labels.csv").write_text("video,start_frame,end_frame\nb,5,6")
    assert counts() == {"b": 1, "c": 0}
    (tmp_path / "val/labels.csv").unlink()
    (tmp_path / "val/b.mp4").rename(tmp_path / "val/d.mp4")
    assert counts() == {"c": 1, "d": 0}


def test_the_shared_cases(real_data, tmp_path):
    layouts, labels = real_data / "cases/layouts", real_data / "cases/labels"
    found = {
        name: with_labels(find_dataset(layouts / name))
        for name in ("ucf-crime", "xd-violence", "i3d-names", "frames-and-gt")
    }
    assert classes(found["ucf-crime"].dataset) == UCF
    assert [s.anomalous for s in found["xd-violence"].dataset.train] == [True, True, False, False]
    assert spans(found["i3d-names"])["Abuse028_x264_i3d"] == [(165, 240)]
    assert [source.frames_per_row for source in found["i3d-names"].dataset.test] == [16] * 3
    assert [s.anomalous for s in found["frames-and-gt"].dataset.train] == [False, False]
    assert [truth.frames for truth in found["frames-and-gt"].truths.values()] == [30, 30]
    with pytest.raises(UserError, match="holds the frames of 2 videos"):
        htsnet_jax.train(None, layouts / "ucf-as-pictures", tmp_path / "run")
    for form in ("flat.npy", "per-frame.csv", "per-video"):
        outcome = htsnet_jax.evaluate_scores(labels / "scores.csv", labels / form, tmp_path / form)
        assert outcome.metrics["auc"] == pytest.approx(0.9993, abs=5e-5)
