"""The examples run, and learn what their tasks allow."""

import itertools
import runpy

import numpy as np
import pytest

from tests.helpers import ROOT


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


@pytest.mark.slow
def test_the_hidden_word_is_found_and_each_word_has_a_curve(example):
    names = example("hidden_word.py")
    assert names["found"]
    assert names["result"].score > -4  # guessing at random it is -20
    tags = (names["result"].run_dir / "metrics.csv").read_text()
    assert all(f"test/return/{word}," in tags for word in names["WORDS"])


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
