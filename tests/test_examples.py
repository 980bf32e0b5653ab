"""The examples run, and learn what their tasks allow."""

import itertools
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

import einet
from tests.helpers import ROOT

pytestmark = pytest.mark.optimized


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_dispatch_learns_from_large_numbers_and_its_export_serves(example):
    names = example("dispatch.py")
    assert set(names["picks"]) == {1, 3}
    assert example("serve.py")["picks"][0].tolist() == names["picks"].tolist()

    def earnings(choose):
        env, rewards = names["Dispatch"](), []
        for seed in range(10):
            items = env.reset(seed=seed)[0]["items"]
            for _ in range(50):
                observation, reward, *_ = env.step({"items": choose(items)})
                items = observation["items"]
                rewards.append(reward)
        return np.mean(rewards)

    most_worn = earnings(lambda items: np.argsort(-items[:, 0])[:2])
    assert earnings(lambda items: names["policy"].act(items)[0]) > 0.99 * most_worn
    assert earnings(lambda items: [0, 1]) < 0.7 * most_worn


@pytest.mark.long
def test_the_hidden_word_is_found_and_each_word_has_a_curve(example):
    names = example("hidden_word.py")
    assert names["found"]
    assert names["result"].score > -4  # guessing at random it is -20
    tags = (names["result"].run_dir / "metrics.csv").read_text()
    assert all(f"test/return/{word}," in tags for word in names["WORDS"])


@pytest.mark.long
def test_knapsack_keeps_the_capacity_stops_early_and_is_near_the_optimum(example, capsys):
    names = example("knapsack.py")
    assert "phase.output.kernel" in capsys.readouterr().out
    assert names["result"].epochs_done == 4
    offers = np.random.default_rng(0).uniform((-1, 0), 1, (500, 6, 2))
    picks, _ = names["policy"].act(offers)
    taken = (picks[..., None] == np.arange(6)).sum(1)
    profit, size = np.einsum("bn,bnf->fb", taken, offers)
    subsets = np.array([s for s in itertools.product((0, 1), repeat=6) if sum(s) <= 3])
    profits, sizes = np.einsum("sn,bnf->fbs", subsets, offers)
    assert size.max() <= 1
    assert profit.mean() > 0.95 * np.where(sizes <= 1, profits, 0).max(1).mean()
    assert names["policy"].act([[-0.5, 0.1]] * 4)[0].tolist() == [-1] * 3


def test_an_agent_of_ones_own_trains_resumes_is_evaluated_and_logs(example, cli, capsys):
    names = example("own_agent.py")
    assert "after two" in capsys.readouterr().out
    assert (names["first"].epochs_done, names["result"].epochs_done) == (1, 2)
    assert "train/largest_weight" in (names["result"].run_dir / "metrics.csv").read_text()
    assert names["observation"].mask.numpy()[0, names["picks"]].all()
    ours, at_random = (
        json.loads(cli("evaluate", who, "--ENVIRONMENT=queue_scheduling", "--JSON")[1])
        for who in ("--RUN_DIR=runs/linear", "--AGENT=random")
    )
    assert ours["low"] > at_random["high"]
    assert cli("collect", "--RUN_DIR=runs/linear", "--EPISODES=1", "--EPSILON=0")[0] == 0
    rows = map(json.loads, Path("logs.jsonl").read_text().splitlines())
    assert {p for row in rows for p in row["propensities"]} == {1}


def test_the_repair_shop_is_cheaper_by_cost_but_breaks_a_tight_limit():
    shop = runpy.run_path(str(ROOT / "examples/repair_shop.py"))
    players = shop["by_cost"], "random"
    found = einet.compare(shop["shop"], *players, episodes=20, limits="late/promised<=0.01")
    assert (found.unit, found.verdict) == ("a unit of time", "breaks a limit")
    assert found.difference().verdict == "better"


@pytest.mark.long
def test_couriers_earn_as_much_as_the_best_myopic_matching(example):
    names = example("couriers.py")

    def earnings(choose):
        env, total = names["Couriers"](), 0
        for seed in range(20):
            seen, _ = env.reset(seed=seed)
            for _ in range(50):
                seen, reward, *_ = env.step(
                    dict(zip(("items", "targets"), choose(seen), strict=True))
                )
                total += reward
        return total

    def myopic(seen):
        pay = (seen["context"][:, 2] - seen["pairs"][..., 0] / 1000) * (
            seen["allowed"] & seen["context_mask"]
        )
        couriers, jobs = linear_sum_assignment(np.maximum(pay, 0), maximize=True)
        return couriers, np.where(pay[couriers, jobs] > 0, jobs, -1)

    assert earnings(lambda seen: names["policy"].act(**seen)) > 0.99 * earnings(myopic)
    assert Path("couriers.onnx").exists()


def test_the_print_shop_charges_for_late_orders_and_its_rules_rank_as_it_says(example):
    names = example("machines.py")

    def fines(rule):
        env, total = names["PrintShop"](), 0
        for seed in range(5):
            seen, _ = env.reset(seed=seed)
            for _ in range(env.episode_steps):
                action = rule(seen)
                minutes, setup, until_due, fine = seen["items"][action, :4]
                seen, reward, finished, *_ = env.step(action)
                hours_late = max(setup + minutes - until_due, 0) / 60
                assert -reward == pytest.approx(fine * hours_late, abs=1e-3)
                total -= reward
            assert finished
        return total

    assert 0 < fines(names["atcs"]) < fines(names["earliest_due"]) / 2
