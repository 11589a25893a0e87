from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from htsnet_jax import UserError
from htsnet_jax.datasets import splits
from htsnet_jax.datasets.labels.truth import Range, Truth
from htsnet_jax.datasets.layout import Dataset
from htsnet_jax.video.sources import Source


def folds(protocol, seed, anomalous=9, calm=3):
    train = [Source(f"n{i}", Path(f"train/n{i}"), "normal") for i in range(5)]
    test = [Source(f"t{i}", Path(f"test/t{i}")) for i in range(anomalous + calm)]
    truths = {s.name: Truth("", [Range(1, 2, "")] * (i < anomalous)) for i, s in enumerate(test)}
    dataset = Dataset(Path(), train, test, None)
    clips = splits.videos_of(dataset, truths)
    split = splits.draw_split(protocol, clips, seed)
    return dataset, split, [splits.apply_split(dataset, clips, split, fold) for fold in split]


def names(sources):
    return sorted(source.name for source in sources)


@given(st.integers(0, 999), st.integers(2, 12), st.integers(0, 5))
def test_cross_validation_scores_each_test_clip_once_and_unseen(seed, anomalous, calm):
    dataset, _, (first, second) = folds("weak-cv", seed, anomalous, calm)
    assert names(first.test + second.test) == names(dataset.test)
    for fold, other in ((first, second), (second, first)):
        assert not set(names(fold.train)) & set(names(fold.test))
        assert names(fold.train) == names(dataset.train + other.test)
        assert abs(sum(s.anomalous for s in fold.train) - anomalous / 2) <= 0.5


@given(st.integers(0, 999))
def test_six_and_four_are_drawn_ten_times_and_all_others_scored(seed):
    dataset, _, draws = folds("weak-6+4", seed)
    assert len(draws) == 10
    for draw in draws:
        assert sorted(s.anomalous for s in draw.train) == [False] * 4 + [True] * 6
        assert names(draw.train + draw.test) == names(dataset.train + dataset.test)


def test_a_split_follows_its_seed_and_survives_its_file(tmp_path):
    split = folds("weak-6+4", 1)[1]
    assert split == folds("weak-6+4", 1)[1] != folds("weak-6+4", 2)[1]
    splits.write_split(tmp_path / "split.csv", split)
    assert splits.read_split(tmp_path / "split.csv") == split


def test_a_split_that_trains_on_a_test_clip_is_refused(tmp_path):
    (tmp_path / "split.csv").write_text("fold,video,role\n1,test/a,train\n1,test/a,test\n")
    with pytest.raises(UserError, match="line 3: test/a cannot be both"):
        splits.read_split(tmp_path / "split.csv")
