"""Table models: their answers against enumeration, and their guesses against known rules."""

import itertools
import json
import signal
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from birds import QUICK, birds, with_holes
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import sumwise as sw
from sumwise.storage import tensors
from sumwise.tables.conditioning import FREEDOM
from sumwise.tables.conditions import conditions
from sumwise.tables.linear import Mixtures


@pytest.fixture(scope="module")
def model():
    return sw.tables.fit(with_holes(birds(1500)))


@pytest.fixture(scope="module", params=["chow-liu", "learn-spn", "random-trees", "mixture"])
def small(request):
    """A model, and every row that it gives more than a trace of probability."""
    frame = with_holes(birds()[["species", "wing", "eggs"]])
    model = sw.tables.fit(frame, structure=request.param, **QUICK)
    rows = itertools.product(
        frame["species"].dropna().unique(), np.arange(-4000, 4000) / 10, range(5)
    )
    grid = pd.DataFrame(rows, columns=frame.columns)
    return model, grid.assign(p=np.exp(model.log_prob(grid)) * 0.1)


def test_densities_add_up_to_one_and_holes_are_summed_out(small):
    model, grid = small
    assert grid["p"].sum() == pytest.approx(1, abs=1e-5)
    wanted = grid.groupby(["species", "eggs"], as_index=False)["p"].sum()
    found = model.log_prob(wanted.drop(columns="p").assign(wing=np.nan))
    np.testing.assert_allclose(np.exp(found), wanted["p"], rtol=1e-3)


@pytest.mark.parametrize(
    ("given", "weight"),
    [
        (None, "p > -1"),
        ("wing > 28.3 and species in (wren, great crow)", "wing > 28.3 and species != 'finch'"),
        (["eggs != 2", "19.95 <= wing < 31"], "eggs != 2 and 19.95 <= wing < 31"),
        ("WING = 22.1, eggs between 1 and 3", "wing == 22.1 and 1 <= eggs <= 3"),
        ({"wing": (None, 25), "eggs": {0, 4}}, "wing <= 25 and eggs in (0, 4)"),
        (
            {"species": {"wren": 0.2, "finch": 1}},
            "0.2 * (species == 'wren') + 1 * (species == 'finch')",
        ),
    ],
)
def test_queries_agree_with_enumeration(small, given, weight):
    model, grid = small
    joint = grid["p"] * grid.eval(weight, engine="python")
    posterior = joint / joint.sum()
    species = model.query("species", given)
    assert species.evidence == pytest.approx(joint.sum(), rel=1e-4)
    wanted = posterior.groupby(grid["species"]).sum()
    np.testing.assert_allclose(species.probabilities[wanted.index], wanted, atol=1e-5)
    for name in ("wing", "eggs"):
        answer, odds = model.query(name, given), posterior.groupby(grid[name]).sum()
        mean = odds @ odds.index
        assert answer.mean == pytest.approx(mean, abs=1e-3)
        assert answer.std == pytest.approx((odds @ (odds.index - mean) ** 2) ** 0.5, abs=0.02)
        for level in (0.03, 0.5, 0.9):
            assert answer.quantile(level) == pytest.approx(odds.index[odds.cumsum() >= level][0])
    event = model.probability("wing <= 22.1 and eggs >= 3", given)
    assert event == pytest.approx(
        posterior[grid.eval("wing <= 22.1 and eggs >= 3")].sum(), abs=1e-5
    )
    rows = model.sample(3000, given, seed=0)
    assert (rows.assign(p=0).eval(weight, engine="python") > 0).all()
    cdf = posterior.groupby(grid["wing"]).sum().cumsum()
    assert np.abs(np.sort(rows["wing"]).searchsorted(cdf.index, "right") / 3000 - cdf).max() < 0.035


def test_forecasts_are_the_members_exact_posteriors(small):
    forecaster = small[0].forecaster
    ticks = small[0].imputation(birds(20, 5)[["species", "wing", "eggs"]]).ticks
    codes, is_hidden = forecaster.codes(ticks), np.arange(3) == 1
    each = np.stack(
        [m.given(codes, ~is_hidden).marginals().probs[:, 1] for m in forecaster.members]
    )
    (hole,) = forecaster.of_holes(np.where(is_hidden, np.nan, ticks), np.tile(is_hidden, (20, 1)))
    np.testing.assert_allclose(hole.odds, each.mean(0), atol=1e-5)
    known = list(forecaster.of_values(ticks))[1]
    np.testing.assert_allclose(
        known.odds, each[sw.tables.folds.hashed_folds(codes), range(20)], atol=1e-5
    )


def test_conditioning_agrees_with_scipy():
    rng = np.random.default_rng(0)
    roots, means = rng.normal(size=(32, 5, 9)), rng.normal(size=(32, 5))
    shapes, weights = roots @ roots.mT / 9, rng.random(32)
    points = np.where(rng.random((12, 5)) < 0.4, np.nan, rng.normal(size=(12, 5))).astype("f4")
    found = Mixtures.of(means, shapes, weights).given(points)
    for row, x in enumerate(points):
        o, odds = ~np.isnan(x), weights.copy()
        for c, (mean, shape) in enumerate(zip(means, shapes, strict=True)):
            slopes = np.linalg.solve(shape[o][:, o], shape[o][:, ~o]).T
            np.testing.assert_allclose(found.gaps[row, ~o, c], slopes @ (x - mean)[o], atol=1e-3)
            left = np.diag(shape[~o][:, ~o] - slopes @ shape[o][:, ~o])
            np.testing.assert_allclose(
                found.variances[row, ~o, c] * found.trust[row, c], left, 1e-3
            )
            if o.any():
                odds[c] *= stats.multivariate_t(mean[o], shape[o][:, o], FREEDOM).pdf(x[o])
        pairs = odds.reshape(4, 8)
        np.testing.assert_allclose(found.shares[row], (pairs.T / pairs.sum(1)).T.ravel(), atol=1e-4)


def test_scores_are_in_the_datas_own_units():
    frame = birds()[["species", "wing"]]
    other = frame.assign(wing=frame["wing"] / 1000)
    logs = [sw.tables.fit(each, **QUICK).log_prob(each).mean() for each in (frame, other)]
    assert logs[1] - logs[0] == pytest.approx(np.log(1000), abs=0.01)
    truth = -stats.entropy([0.5, 0.3, 0.2]) - stats.norm(0, 2.5).entropy()
    unseen = birds(3000, 9)[["species", "wing"]]
    assert truth - 0.15 < sw.tables.fit(frame).log_prob(unseen).mean() < truth + 0.03


def test_guesses_follow_the_rules_and_intervals_cover(model):
    truth = birds(1500, 7)
    filled = model.impute(truth.assign(mass=np.nan, species=None))
    assert (filled["mass"] / truth["wing"] ** 2 - 1).abs().mean() < 0.01
    assert (filled["species"] == truth["species"]).mean() > 0.99
    holes = with_holes(truth)
    assert not model.impute(holes).isna().any(axis=None)
    for level in (0.5, 0.9):
        found = model.intervals(holes, level)
        assert len(found) == holes.isna().to_numpy().sum()
        found = found[found["column"].isin(["wing", "mass", "seen"])]
        hits = [r.low <= truth.loc[r.row, r.column] <= r.high for r in found.itertuples()]
        assert np.mean(hits) == pytest.approx(level, abs=0.07)


def test_draws_vary_and_keep_what_is_known(model):
    holes = with_holes(birds(300, 7))
    one, other = model.draws(holes, 2, seed=3)
    assert one.equals(model.draws(holes, 1, seed=3)[0])
    pd.testing.assert_frame_equal(one.mask(holes.isna()), holes)
    assert (one["wing"] != other["wing"])[holes["wing"].isna()].mean() > 0.8
    assert np.corrcoef(one["wing"], one["mass"])[0, 1] > 0.95


def test_samples_keep_spikes_bounds_and_rounding(model):
    rows = model.sample(20_000, seed=0)
    assert (rows["debt"] == 0).mean() == pytest.approx(0.6, abs=0.04)
    assert rows["debt"].min() == 0
    assert rows["debt"].equals(rows["debt"].round(2))
    assert set(rows["eggs"]) == set(range(5))
    assert rows["seen"].equals(rows["seen"].dt.normalize())
    assert model.sample(0).shape == (0, 7)
    late = model.query("species", "seen >= 2020-07-20").probabilities
    assert late["great crow"] > 0.97


def test_a_slip_of_the_keys_does_not_move_other_guesses():
    truth = birds()
    holes = with_holes(truth)
    holes.loc[0, "mass"] = 1e9
    assert (sw.tables.impute(holes, **QUICK)["mass"] - truth["mass"])[1:].abs().max() < 1500


def test_a_column_that_is_seldom_known_keeps_its_slope():
    x = np.random.default_rng(0).normal(size=(2, 3000))
    frame = pd.DataFrame({"x": x[0], "y": np.where(np.arange(3000) < 60, x[0] + x[1] / 10, np.nan)})
    model = sw.tables.fit(frame)
    assert np.median(np.abs(model.impute(frame)["y"] - x[0])) < 0.1
    assert model.query("y", "x > 1").mean > 1


def test_draws_keep_a_tight_rule():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame({"start": rng.integers(0, 1500, 1000)})
    holes = with_holes(truth.assign(end=truth["start"] + rng.integers(10, 20, 1000)), 0.3)
    (drawn,) = sw.tables.fit(holes, **QUICK).draws(holes, 1)
    assert (drawn["end"] - drawn["start"]).between(0, 30).mean() > 0.85


def test_a_small_far_group_is_real_but_a_repeated_far_value_is_not():
    rng, is_firm = np.random.default_rng(0), np.arange(3000) % 100 == 0
    amount = (rng.normal(100, 10, 3000) * np.where(is_firm, 1e4, 1)).round()
    model = sw.tables.fit({"firm": is_firm, "amount": amount})
    filled = model.impute({"firm": [True, False], "amount": [np.nan] * 2})["amount"]
    assert filled[0] > 5e5 > 5e3 > filled[1]
    holes = with_holes(birds()[["wing", "mass"]])
    holes.loc[::30, "mass"] = 999_999
    with pytest.warns(sw.tables.TableWarning, match="999999 is far from the rest"):
        assert sw.tables.impute(holes, **QUICK)["mass"][holes["mass"].isna()].max() < 8000


def test_hundreds_of_levels_still_say_something():
    town = np.random.default_rng(0).integers(0, 300, 4000)
    truth = pd.DataFrame({"town": [f"t{n}" for n in town], "county": [f"c{n % 10}" for n in town]})
    model = sw.tables.fit(truth, members=4)
    assert (model.impute(truth.assign(county=None))["county"] == truth["county"]).mean() > 0.93


def test_numbers_past_a_scales_end(model):
    frame = birds(2, 3).assign(eggs=[4, 9], species=None, wing=np.nan, mass=np.nan, seen=pd.NaT)
    with pytest.warns(sw.tables.TableWarning, match="nearest known"):
        assert model.impute(frame)["species"].tolist() == ["wren", "wren"]
    assert model.probability("eggs != 9") == pytest.approx(1)
    rated = pd.DataFrame({"stars": [*np.arange(99) % 5, 99999], "other": np.arange(100) % 7})
    assert sw.tables.fit(rated, **QUICK).anomalies(rated)["rank"].iloc[-1] == 1


def test_a_day_is_all_of_its_times():
    times = pd.Timestamp("2024") + pd.to_timedelta(np.arange(0, 864_000, 701), "s")
    model = sw.tables.fit({"t": times}, **QUICK)
    odds = [model.probability(f"t {sign} 2024-01-03") for sign in ("=", "<=", "<", ">")]
    assert odds == pytest.approx([0.1, 0.3, 0.2, 0.7], abs=0.02)


def test_row_order_helps_only_where_it_means_something():
    truth = birds().assign(site=np.repeat(list("abcdef"), 100))
    holes = with_holes(truth)
    right = [
        (sw.tables.impute(holes, row_order=order, **QUICK)["site"] == truth["site"])[
            holes["site"].isna()
        ].mean()
        for order in (True, False)
    ]
    assert right[0] > 0.9 > 0.4 > right[1]
    shuffled = holes.sample(frac=1, random_state=0)
    assert sw.tables.impute(shuffled, **QUICK).equals(
        sw.tables.impute(shuffled, row_order=False, **QUICK)
    )


def test_anomalies_are_found_in_the_rows_that_were_learned():
    frame = birds(800)
    wrens = frame.index[frame["species"] == "wren"][:12]
    frame.loc[wrens[:8], "mass"] = 2000 + 10 * np.arange(8)
    frame.loc[wrens[8], "debt"] = 1e7
    frame.loc[wrens[9:]] = (
        frame.loc[[wrens[9]] * 3].assign(species="great crow").set_axis(wrens[9:])
    )
    found = sw.tables.fit(frame).anomalies(frame)
    assert roc_auc_score(frame.index.isin(wrens), found["surprise"]) > 0.99
    assert found.loc[wrens, "column_1"].tolist() == ["mass"] * 8 + ["debt"] + ["species"] * 3
    assert found.loc[wrens[9], ["value_1", "expected_1"]].tolist() == ["great crow", "wren"]


def test_common_rows_are_not_anomalies():
    frame = pd.DataFrame([("a", "x")] * 200 + [("b", "y")] * 100 + [("a", "y")], columns=["p", "q"])
    found = sw.tables.fit(frame, **QUICK).anomalies(frame)["surprise"]
    assert found.iloc[:-1].max() < 0.1 < 1 < found.iloc[-1]


def test_later_tables_are_matched_by_name(model):
    frame = birds(5, 3)
    logs = model.log_prob(frame)
    with pytest.warns(sw.tables.TableWarning, match="does not know extra"):
        other = model.log_prob(frame.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1))
    np.testing.assert_allclose(other, logs)
    with pytest.warns(sw.tables.TableWarning, match="lacks species"):
        without = model.log_prob(frame.drop(columns="species"))
    new = frame.assign(species="dodo")
    with pytest.warns(sw.tables.TableWarning, match="never seen before.*dodo"):
        found = model.log_prob(new), model.impute(new), model.anomalies(new)
    np.testing.assert_allclose(found[0], without - np.log(1501))
    assert found[1].equals(new)
    assert (found[2]["column_1"] == "species").all()
    with pytest.raises(ValueError, match="none of the model's columns"):
        model.log_prob({"other": [1]})
    assert np.isfinite(model.log_prob(frame.assign(debt=-1e25, mass=1e300))).all()
    empty = frame[:0]
    assert [
        len(f(empty)) for f in (model.log_prob, model.impute, model.anomalies, model.intervals)
    ] == [0] * 4


@pytest.mark.parametrize(
    "columns",
    [
        {"a": [1.5, np.nan]},
        {"a": [1, 1, np.nan], "b": [None, "x", "x"]},
        {"a": [1e-30, 3e-30, np.nan, 5e-30], "b": [1e30, -1e30, 3e29, np.nan]},
        {"a": [*np.arange(50.0) ** 2, np.nan], "b": [np.nan, *np.arange(1, 51.0) ** 2]},
        {"a": [f"v{n % 300}" for n in range(900)] + [None], "b": [n % 300 for n in range(901)]},
    ],
)
def test_odd_tables_give_finite_answers(columns):
    model = sw.tables.fit(columns, **QUICK)
    assert not model.impute(columns).isna().any(axis=None)
    assert np.isfinite(model.log_prob(model.sample(50))).all()
    assert np.isfinite(model.anomalies(columns)["surprise"]).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wng > 3", "did you mean wing"),
        ("species = dodo", "never 'dodo'"),
        ("species > wren", "no order"),
        ("wing > __import__('os').getpid()", "takes a number"),
        ("wing > 3 or eggs = 1", "use in"),
        ("species in (wren", "needs"),
        ("seen > 01/02/2020", "2024-01-31"),
        ("mass = 2.5", "is a count"),
        ("wing > 30 and wing < 20", "cannot all hold"),
    ],
)
def test_bad_conditions(model, text, message):
    with pytest.raises(ValueError, match=message):
        model.query("eggs", text)


WORDS = "wing species seen eggs wren and in not between ( ) , < >= = != 3 1e999 nan ' 2020-01-01"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8))
def test_any_condition_is_parsed_or_refused(model, words):
    try:
        found = conditions(model.schema, " ".join(words))
    except ValueError as error:
        assert type(error) is ValueError  # noqa: PT017
    else:
        assert all(len(own.weights) == len(own.cuts) + 1 for own in found)


def test_names_and_levels_may_hold_anything():
    frame = pd.DataFrame(
        {"Pay (in $)": ["<=50K", "rock and roll", "a, b"] * 9, "in": [1, 2, 3] * 9}
    )
    model = sw.tables.fit(frame, **QUICK)
    for level, number in zip(frame.iloc[:3, 0], [1, 2, 3], strict=True):
        for text in (f"Pay (in $) = {level} and in > 0", f"`Pay (in $)` in ('{level}')"):
            assert model.query("in", text).probabilities.idxmax() == number


def test_a_file_gives_the_same_model(model, tmp_path):
    model.save(path := tmp_path / "model.safetensors")
    loaded, holes = sw.load(path), with_holes(birds(50, 2))
    assert loaded.schema == model.schema
    np.testing.assert_array_equal(loaded.log_prob(holes), model.log_prob(holes))
    assert loaded.intervals(holes).equals(model.intervals(holes))
    state, description = tensors.read(path, "table model", 1)
    state["linear.0.means"] = state["linear.0.means"][:2]
    tensors.write(path.with_stem("cut"), "table model", 1, state, description)
    with pytest.raises(ValueError, match="damaged"):
        sw.load(path.with_stem("cut"))


def test_threads_do_not_change_the_model():
    holes, threads, results = with_holes(birds()), torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(sw.tables.fit(holes, **QUICK).log_prob(holes))
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_allclose(*results, atol=1e-3)


def test_ctrl_c_stops_every_thread():
    threads, running = torch.get_num_threads(), threading.active_count()
    alarm = threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    try:
        torch.set_num_threads(2)
        alarm.start()
        with pytest.raises(KeyboardInterrupt):
            sw.tables.fit(birds(), epochs=10**9)
    finally:
        torch.set_num_threads(threads)
    alarm.join()
    assert threading.active_count() == running


def test_minutes_and_validation_rows():
    model = sw.tables.fit(birds(300), valid=birds(100, 1), minutes=0.02, units=8)
    assert len(model.forecaster.members) % 4 == 0
    assert model.query("species", "wing > 42").probabilities["great crow"] > 0.8


@parametrize_with_checks(
    [
        kind(members=1, units=8, epochs=2)
        for kind in (sw.Imputer, sw.DensityEstimator, sw.Classifier)
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_estimators_in_a_pipeline():
    truth = birds()
    x, y = with_holes(truth.drop(columns="species")), truth["species"]
    numbers = make_column_transformer((StandardScaler(), ["wing", "mass"]))
    pipeline = make_pipeline(sw.Imputer(**QUICK), numbers, LogisticRegression())
    assert cross_val_score(pipeline, x, y, cv=2).min() > 0.9
    classifier = sw.Classifier(**QUICK)
    assert cross_val_score(classifier, x, y, cv=2).min() > 0.95
    blind = clone(classifier).fit(x, y).predict_proba(x[:1].mask(x[:1].notna()))
    np.testing.assert_allclose(blind[0], [0.3, 0.2, 0.5], atol=0.05)
    density = sw.DensityEstimator(**QUICK).fit(x)
    assert density.score(x) > density.score(x.assign(wing=x["wing"].to_numpy()[::-1])) + 1
    assert list(density.sample(3).columns) == list(x.columns)


def test_the_commands(run):
    holes = with_holes(birds(300)).assign(tag=[f"=t{n}" for n in range(300)])
    holes.to_csv("birds.csv", sep=";", decimal=",", index=False, na_rep="?")
    run("fit birds.csv -o m.safetensors --units 8 --repeats 4 --epochs 8 --kind eggs=count")
    model = sw.load("m.safetensors")
    assert json.loads(run("info m.safetensors --json"))["columns"]["eggs"] == "count"
    score = json.loads(run("score m.safetensors birds.csv --json"))
    assert (score["rows"], score["nll"]) == (300, pytest.approx(-model.log_prob(holes).mean()))

    run("impute birds.csv --model m.safetensors -o out.csv --draws 2 --intervals wide.csv")
    filled, drawn = (pd.read_csv(n, sep=";", decimal=",") for n in ("out.csv", "out-2.csv"))
    np.testing.assert_array_equal(filled["wing"], model.impute(holes)["wing"])
    assert not drawn.equals(filled)
    assert len(pd.read_csv("wide.csv")) == holes.isna().to_numpy().sum()
    run("impute birds.csv -o out.parquet")
    assert pd.read_parquet("out.parquet")["seen"].dt.year.eq(2020).all()

    run("anomalies birds.csv --model m.safetensors -o odd.csv")
    odd = pd.read_csv("odd.csv")
    np.testing.assert_allclose(odd["surprise"], model.anomalies(holes)["surprise"], atol=1e-6)
    assert odd["tag"][0] == "'=t0"
    answer = json.loads(run("query m.safetensors species --given wing>40 --json"))
    assert answer["probabilities"] == model.query("species", "wing > 40").probabilities.to_dict()
    assert float(run("query m.safetensors wing>40")) == pytest.approx(
        model.probability("wing>40"), 1e-5
    )
    assert "50%" in run("query m.safetensors seen")
    run("sample m.safetensors -n 50 -o made.csv --given species=finch")
    assert pd.read_csv("made.csv")["species"].tolist() == ["finch"] * 50

    for command, message in {
        "impute birds.csv -o birds.csv": "one of the inputs",
        "impute birds.csv -o out.png": "must be a .csv",
        "impute absent.csv -o out.csv": "cannot read absent.csv",
        "fit birds.csv -o m.safetensors --leaf gaussian": "--leaf is for images",
        "fit birds.csv -o out.csv": "named like a table",
        "score m.safetensors digits": "not a table",
        "inpaint m.safetensors digits --mask top -o x": "model of a table",
        "query m.safetensors tag": "not in the model",
    }.items():
        assert message in run(command, fails=True)


def test_a_number_past_a_scales_end_counts_once_in_bits_per_value(run, model):
    model.save("m.safetensors")
    birds(2).assign(eggs=9).to_csv("later.csv", index=False)
    score = json.loads(run("score m.safetensors later.csv --json"))
    assert score["bpd"] == pytest.approx(score["nll"] / 7 / np.log(2))


@pytest.mark.parametrize("labels", [[1, 2, 3], [" a", "b ", "(class)"]])
def test_estimators_keep_labels_and_answer_as_for_an_array(labels):
    x = np.random.default_rng(0).normal(size=(80, 3))
    frame, y = pd.DataFrame(x, columns=labels), x[:, 2] > 0
    odds = [sw.Classifier(**QUICK).fit(data, y).predict_proba(data) for data in (frame, x)]
    np.testing.assert_allclose(*odds)
    assert list(sw.Imputer(**QUICK).fit_transform(frame).columns) == labels
    assert list(sw.DensityEstimator(**QUICK).fit(frame).sample(2).columns) == labels
