"""A Gymnasium task through the Python interface: one run, stopped and resumed, with callbacks."""

import numpy as np
import pytest

import einet
from einet import Config, InputError
from einet.storage import checkpoints
from einet.storage.run_folder import RunFolder
from tests.boards import assert_boards_show_the_history, in_csv
from tests.helpers import ROOT
from tests.simulators import Doors

pytestmark = pytest.mark.xdist_group("hosted")

CONFIG = Config(
    layer=f"{ROOT}/examples/deep_sets.py:DeepSets",
    gamma=0.9,
    train_episode=150,
    total_reload=4,
    test_episode=70,
    test_period=500,
)


class Diary(einet.Callback):
    def __init__(self):
        self.episodes, self.evaluations, self.checkpoints = [], {}, []

    def on_episode_end(self, episode):
        self.episodes.append(episode)

    def on_evaluation(self, step, metrics):
        self.evaluations[step] = metrics

    def on_checkpoint(self, step, path):
        self.checkpoints.append((step, path.is_dir()))


class AfterSaving(einet.Callback):
    def on_checkpoint(self, step, path):
        return True


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    run, diary = tmp_path_factory.mktemp("doors"), Diary()
    callbacks = [diary, einet.EarlyStop("test/return", target=2.99)]
    stopped = einet.train(Doors, CONFIG, run, test_env=Doors(prize=3), callbacks=callbacks)
    before = RunFolder(run).resume_point().arrays(checkpoints.REPLAY)
    with einet.Trainer(
        Doors(), None, run, test_env=Doors(prize=3), callbacks=[AfterSaving()]
    ) as trainer:
        weights = trainer.weights()
        results = [trainer.run_epoch() for _ in range(4 - stopped.epochs_done)]
        assert trainer.done
    with pytest.raises(InputError, match="closed"):
        trainer.run_epoch()
    return run, diary, stopped, before, weights, results


def test_it_learns_from_tiny_rewards_and_is_tested_on_the_other_task(story):
    run, *_, results = story
    assert (results[-1].epochs_done, results[-1].score) == (4, 3)
    q = einet.load_policy(run).q_values([[1, 0, 0, 0, 1, 0]])
    np.testing.assert_allclose(q, [[1e-4, 0]], atol=1.5e-5)


def test_callbacks_hear_of_everything_and_can_stop_the_run(story):
    _, diary, stopped, *_ = story
    assert (stopped.paused, stopped.score) == ("EarlyStop", 3)
    assert 0 < stopped.step == max(diary.evaluations) < 6000
    assert diary.checkpoints[-1] == (stopped.step, True)
    assert 0 <= stopped.step - sum(episode.length for episode in diary.episodes) <= 8 * 2
    assert {episode.label for episode in diary.episodes} == {"left, first", "right"}
    assert {episode.length for episode in diary.episodes if episode.score} == {3}


def test_a_stop_at_an_epochs_very_end_reaches_the_trainers_caller(story):
    *earlier, last = story[-1]
    assert ({result.paused for result in earlier}, last.paused) == ({"AfterSaving"}, None)


def test_a_curve_for_each_label(story, tmp_path):
    curves = in_csv(story[0])
    assert curves["test/return/left, first"][-1][1] == curves["test/return/right"][-1][1] == 3
    assert_boards_show_the_history(story[0], tmp_path)


def test_a_resumed_run_keeps_its_weights_and_its_replay(story):
    run, _, stopped, before, weights, _ = story
    after = RunFolder(run).resume_point().arrays(checkpoints.REPLAY)
    for name in ("observation.items", "reward", "acted"):
        np.testing.assert_array_equal(after[name][: len(before[name])], before[name])
    best = RunFolder(run).policy("best")
    assert best["step"] == stopped.step
    np.testing.assert_equal(weights, {name: best[name] for name in weights})
    assert len(weights) == 6


def test_early_stop_with_patience():
    stop = einet.EarlyStop("x", patience=2)
    verdicts = [stop.on_evaluation(0, {"x": value}) for value in (1, 1, 2, 0, 2)]
    assert verdicts == [False, False, False, False, True]
    with pytest.raises(InputError, match="one of y"):
        stop.on_evaluation(0, {"y": 0})
