import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics import roc_auc_score

import htsnet_jax
from htsnet_jax import Config, UserError, load_config
from htsnet_jax.auc_table.folder import Frames, Trial
from htsnet_jax.auc_table.formats import notes_for, write_charts, write_tables
from htsnet_jax.auc_table.jobs import MAIN, Job, plan_jobs
from htsnet_jax.auc_table.measured import Published, find_published
from htsnet_jax.auc_table.other_methods import OtherMethod
from htsnet_jax.auc_table.rows import measured_rows, published_rows
from htsnet_jax.auc_table.statistics import Bootstrap, resampled_auc
from htsnet_jax.cli.main import main
from htsnet_jax.commands.inputs import open_dataset
from htsnet_jax.datasets.labelled import with_labels
from htsnet_jax.datasets.labels.read import read_labels
from tests.helpers import read_csv, tiny, write_features


def videos(seed, count=5):
    rng = np.random.default_rng(seed)
    truths = [np.arange(40) >= rng.integers(1, 40) for _ in range(count)]
    # Rounding makes ties.
    return {f"clip{i + 8}": (t, (t + rng.normal(size=40)).round()) for i, t in enumerate(truths)}


def pooled_auc(pairs):
    return roc_auc_score(*map(np.concatenate, zip(*pairs, strict=True)))


def trial(scored):
    frames = {
        name: Frames(t, s > 0, s, 1 / (1 + np.exp(-s[::-1])), -s, 2 * s, 10)
        for name, (t, s) in scored.items()
    }
    return Trial("", "one-class", 3.0, "a CPU", frames)


@given(st.integers(0, 99), st.lists(st.integers(0, 3), min_size=5, max_size=5).filter(any))
def test_a_resample_has_the_auc_of_its_videos_laid_end_to_end(seed, copies):
    scored = videos(seed)
    laid = [pair for pair, n in zip(scored.values(), copies, strict=True) for _ in range(n)]
    assert resampled_auc(scored, np.array([copies]))[0] == pytest.approx(pooled_auc(laid))


def interval(samples):
    bootstrap = Bootstrap(samples[0])
    return bootstrap.interval(bootstrap.mean_auc(samples))


def test_the_interval_comes_from_whole_videos():
    scored = videos(0, 12)
    pairs, rng = list(scored.values()), np.random.default_rng(1)
    plain = [pooled_auc([pairs[i] for i in rng.integers(12, size=12)]) for _ in range(600)]
    assert interval([scored]) == pytest.approx(np.quantile(plain, [0.025, 0.975]), abs=0.012)
    longer = {name: (t.repeat(20), s.repeat(20)) for name, (t, s) in scored.items()}
    assert interval([longer]) == pytest.approx(interval([scored]))
    assert interval([videos(0, 4)]) == (None, None)


def test_rows_are_means_over_seeds_with_halves_in_natural_order():
    samples = [videos(0), videos(1), videos(2)]
    jobs = [Job(MAIN, Config(seed=seed), None, None) for seed in range(3)]
    whole, alike, near, smoothed, encoder = measured_rows(
        jobs, [*map(trial, samples)], list(samples[0])
    )
    each = [pooled_auc(s.values()) for s in samples]
    assert (whole.auc_mean, whole.auc_std) == pytest.approx((np.mean(each), np.std(each, ddof=1)))
    assert whole.auc_even == pytest.approx(
        np.mean([pooled_auc([s["clip9"], s["clip11"]]) for s in samples])
    )
    assert (1 - alike.auc_mean, near.auc_mean) == pytest.approx((whole.auc_mean,) * 2)
    assert np.trapezoid(whole.roc, dx=1 / 500) == pytest.approx(whole.auc_mean, abs=0.01)
    for sigma in (4, 16):
        plain = [
            pooled_auc(
                [(t, gaussian_filter1d(x[::-1], sigma, mode="nearest")) for t, x in s.values()]
            )
            for s in samples
        ]
        assert smoothed.auc_mean >= np.mean(plain) - 1e-3
    assert encoder.auc_mean < 0.5


def test_folds_are_pooled_and_draws_are_averaged():
    first, second = videos(0), {f"other{k}": (t, s + 1) for k, (t, s) in videos(1).items()}

    def rows(protocol, *trials):
        return measured_rows([Job("x", Config(), protocol, k) for k in (1, 2)], trials, [])

    (pooled,) = rows("weak-cv", trial(first), trial(second))
    (drawn,) = rows("weak-6+4", trial(first), trial(second))
    assert pooled.auc_mean == pytest.approx(pooled_auc([*first.values(), *second.values()]))
    assert drawn.auc_mean == pytest.approx(
        (pooled_auc(first.values()) + pooled_auc(second.values())) / 2
    )
    assert (pooled.auc_std, pooled.seeds, drawn.seeds) == (None, 1, 1)
    assert rows("weak-cv", trial(first), None) == []


def test_a_score_file_is_compared_in_pairs_on_the_frames_that_it_has(tmp_path):
    ours, rng = videos(0, 12), np.random.default_rng(1)
    theirs = {name: (t[4:], (s + rng.normal(size=40))[4:]) for name, (t, s) in ours.items()}
    del theirs["clip9"]
    lines = [f"{k}.avi,{i},{x}" for k, (_, s) in theirs.items() for i, x in enumerate(s, start=5)]
    (tmp_path / "a.csv").write_text("\n".join(["video,frame,score", *lines]))
    other = OtherMethod.read("Predictor", tmp_path / "a.csv", list(ours))
    *_, row = measured_rows([Job(MAIN, Config(), None, None)], [trial(ours)], [], [other])

    def difference(names):
        same_frames = [(ours[name][0][4:], ours[name][1][4:]) for name in names]
        return pooled_auc([theirs[name] for name in names]) - pooled_auc(same_frames)

    assert (row.source, row.auc_mean) == ("score file", pytest.approx(pooled_auc(theirs.values())))
    assert row.difference == pytest.approx(difference(theirs))
    plain = [difference(rng.choice(list(theirs), 11)) for _ in range(400)]
    ends = np.quantile(plain, [0.025, 0.975])
    assert (row.difference_low, row.difference_high) == pytest.approx(ends, abs=0.008)
    assert "lacks 84 of 480 frames: frames 1-4 of clip8, clip10, clip11 and 8 more" in row.note
    assert "all frames of clip9" in row.note


@pytest.mark.parametrize(
    ("line", "message"),
    [("clip8,0,1", "from 0"), ("x,1,1", "names 'x' but"), ("clip8,41,1", "has only 40")],
)
def test_a_score_file_for_other_frames_is_refused(tmp_path, line, message):
    (tmp_path / "a.csv").write_text(f"video,frame,score\n{line}")
    with pytest.raises(UserError, match=message):
        OtherMethod.read("x", tmp_path / "a.csv", ["clip8"]).scores({"clip8": 40})


def test_names_stay_text_and_a_shortfall_is_stated(tmp_path):
    name = r"=a|b & $c_1$ <i> \x 50%"
    theirs = Published("Set", "", True, "a paper", {"Them": 99.5}, "Them")
    rows = measured_rows([Job(name, Config(), None, None)], [trial(videos(0))], list(videos(0)))
    rows += published_rows(theirs)
    write_tables(tmp_path, rows, notes_for(rows, theirs, "all frames"))
    write_charts(tmp_path, rows)
    ours, published = read_csv(tmp_path / "table.csv")
    assert (ours["method"], ours["source"], ours["seeds"]) == ("'" + name, "measured", "1")
    assert (published["source"], float(published["auc_mean"])) == ("published", 0.995)
    markdown, latex = ((tmp_path / f"table.{x}").read_text("utf-8") for x in ("md", "tex"))
    assert r"| =a\|b \& \$c_1\$ \<i\> \\x 50% |" in markdown
    assert r"=a\textbar{}b \& \$c\_1\$ \textless{}i\textgreater{} \textbackslash{}x 50\% &" in latex
    for text in (markdown, latex):
        assert "falls short of the paper's 99.50" in text
        assert "chosen on the odd" in text and "unchecked" in text
    assert all(np.array(Image.open(tmp_path / f"{x}.png")).std() > 0 for x in ("auc", "roc"))


def test_published_rows_go_with_the_labels_in_any_form(real_data, scene):
    dataset = open_dataset(real_data / "ucsd-ped1", Config())
    found = find_published(
        read_labels(real_data / "formats/ucsd/UCSDped1.m").match(dataset.test), dataset.test[0]
    )
    printed = read_csv(real_data / "published-ped1.csv")
    assert found.auc_percent == {row["method"]: float(row["auc_percent"]) for row in printed}
    assert found == find_published(with_labels(dataset, None, None, False).truths, dataset.test[0])
    other = with_labels(open_dataset(scene, tiny()), None, None, False)
    assert find_published(other.truths, dataset.test[0]) is None


def test_variants_are_layered_over_the_table_s_own_settings(tmp_path, scene):
    (tmp_path / "beside.yaml").write_text("steps: 9\ntraining: {batch: 8}")
    (tmp_path / "table.yaml").write_text(
        "seed: 5\nsteps: 7\nalarm: {quantile: 0.9}\ntable:\n  seeds: 2\n  variants:\n"
        "  - {name: No L_I, config: beside.yaml, protocol: weak-cv,\n"
        "     settings: {weak: {indirect: 0}, training.batch: 4}}\n"
    )
    clips = with_labels(open_dataset(scene, tiny()), None, None, False).videos()
    jobs = plan_jobs(load_config(tmp_path / "table.yaml"), clips)
    names = ["htsnet-seed5", "htsnet-seed6", "no-l-i-seed5-fold1", "no-l-i-seed5-fold2"]
    assert [job.name for job in jobs] == names
    own, last = jobs[0].config, jobs[-1].config
    assert (own.steps, own.weak.indirect) == (7, 1)
    assert (last.steps, last.training.batch, last.weak.indirect) == (9, 4, 0)
    assert last.alarm.quantile == 0.9
    assert len(plan_jobs(load_config("ucsd_ped1"), clips)) > 6


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ("[paper]", "each have a name"),
        ("[{name: a, seed: 2}]", "seed is not one of"),
        ("[{name: a, seeds: 0}]", "seeds cannot be 0"),
        ("[{name: a, settings: {stepz: 1}}]", "'a': stepz is not a setting"),
        ("[{name: a, config: absent}]", "absent is not a file"),
        ("[{name: a, protocol: weak}]", "weak is not a protocol"),
        ("[{name: a, protocol: weak-6+4}]", "needs 7 anomalous"),
        ("[{name: a b}, {name: A-B}]", "too similar"),
        ("[{name: encoder alone}]", "too similar"),
    ],
)
def test_mistakes_are_found_before_any_training(tmp_path, scene, variants, message):
    with pytest.raises(UserError, match=re.escape(message)):
        htsnet_jax.table(tiny({"table.variants": variants}), scene, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_jobs_run_alone_are_skipped_and_collected(tmp_path, scene, trained, capsys):
    out = tmp_path / "out"
    command = ["table", "--config", "tiny", "--fps", "10", "--table.seeds", "2"]
    command += ["--data", str(scene), "--out", str(out)]
    assert [main([*command, *more]) for more in (["--collect"], ["--job", "3"])] == [2, 2]
    assert main([*command, "--job", "2"]) == 0
    assert not (out / "table.csv").exists()
    capsys.readouterr()
    main([*command, "--list"])
    assert capsys.readouterr().out.split() == [
        "1",
        "to",
        "do",
        "htsnet-seed0",
        "2",
        "done",
        "htsnet-seed1",
    ]

    assert main([*command, "--collect"]) == 0
    assert read_csv(out / "table.csv")[0]["seeds"] == "1"
    assert "have not finished: 1." in (out / "table.md").read_text("utf-8")

    second = (out / "runs/htsnet-seed1/eval/metrics.json").read_text()
    shutil.rmtree(out / "runs/htsnet-seed1")
    shutil.copytree(trained, out / "runs/htsnet-seed0")
    assert main(command) == 0
    assert not (out / "runs/htsnet-seed1").exists()
    rows = {row["method"]: row for row in read_csv(out / "table.csv")}
    both = (trained / "eval/metrics.json").read_text() + second
    for method, column, key in (
        (MAIN, "auc_mean", "auc"),
        (MAIN, "false_alarm_rate", "false_alarm_rate"),
        ("Encoder alone", "auc_mean", "auc_encoder_only"),
    ):
        each = [float(x) for x in re.findall(rf'"{key}": ([^,]+)', both)]
        assert float(rows[method][column]) == pytest.approx(np.mean(each))
    alone = [float(rows[f"Without the {cue}"]["auc_mean"]) for cue in ("memory", "motion cue")]
    assert alone[0] > 0.95 > alone[1]  # The scene's anomalies all move.
    assert (rows[MAIN]["seeds"], rows[MAIN]["auc_even"]) == ("2", "")
    assert float(rows[MAIN]["train_seconds"]) > 0
    assert "Incomplete" not in (out / "table.md").read_text("utf-8")

    with pytest.raises(UserError, match="steps is 700, not 301"):
        htsnet_jax.table(tiny({"steps": 301}), scene, out, collect=True)
    with pytest.raises(UserError, match="other data"):
        htsnet_jax.table(Config(), write_features(tmp_path / "features"), out)
    with pytest.raises(UserError, match="is not a table folder"):
        htsnet_jax.table(tiny(), scene, trained)
