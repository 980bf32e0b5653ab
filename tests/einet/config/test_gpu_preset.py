"""Which runs take the recipe for a GPU, and that they keep it."""

import pytest

from einet import InputError
from einet.storage.checkpoints import Progress
from run import flags
from run.planning import TRAINING, plan_from


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(words="", run_dir=None, **more):
    return plan_from(flags.parse(words.split(), "", *TRAINING), run_dir, **more)


def begun(plan):
    plan.prepare()
    plan.folder.checkpoints.save(Progress(step=1), {}, keep=2)
    return plan


@pytest.mark.parametrize(
    ("words", "has_gpu", "preset"),
    [
        ("", False, "fast"),
        ("", True, "gpu"),
        ("--DEVICE=gpu", False, "gpu"),
        ("--DEVICE=1 --GAMMA=0.5 --DUELING", False, "gpu"),
        ("--DEVICE=cpu", True, "fast"),
        ("--PRESET=gpu --DEVICE=cpu", False, "gpu"),
        ("--PRESET=fast", True, "fast"),
        ("--PRESET=rainbow", True, "rainbow"),
        ("--TRAIN_EPISODE=50", True, "fast"),
        ("--RULE=own", True, "fast"),
        ("--AGENT=ppo", True, "fast"),
        ("--ENVIRONMENT=gym:CartPole-v1", True, "fast"),
    ],
)
def test_who_takes_it(words, has_gpu, preset):
    config = planned(words, has_gpu=has_gpu).record.config
    assert config.preset == preset
    assert (config.num_envs >= 512) == (preset == "gpu")


@pytest.mark.parametrize(
    ("words", "reason"),
    [("--AGENT=ppo", "no recipe"), ("--ENVIRONMENT=gym:CartPole-v1", "in Python")],
)
def test_it_is_refused_where_it_would_change_nothing_or_do_harm(words, reason):
    with pytest.raises(InputError, match=reason):
        planned(f"--PRESET=gpu {words}")


def test_a_flag_wins_over_it_and_a_large_task_gets_fewer_environments():
    assert planned("--PRESET=gpu --BATCH_SIZE=32").record.config.batch_size == 32
    large = planned("--PRESET=gpu --ENVIRONMENT=circle_env_good --N_EQUIVARIANT=1000")
    assert large.record.config.num_envs < planned("--PRESET=gpu").record.config.num_envs / 4


@pytest.mark.parametrize("run_dir", [None, "run"])
@pytest.mark.parametrize(("first", "then"), [("gpu", "cpu"), ("cpu", "gpu")])
def test_a_run_keeps_its_recipe_on_another_device(run_dir, first, then):
    before = begun(planned(f"--DEVICE={first}", run_dir))
    after = planned(f"--DEVICE={then}", run_dir)
    assert after.folder.path == before.folder.path
    assert after.record.config == before.record.config


def test_a_job_on_a_gpu_keeps_what_was_submitted():
    planned("--DEVICE=gpu", "run").prepare()
    assert planned("", "run").record.config.preset == "gpu"
