"""Permutation-equivariant Q-learning for "pick K of N items, step after step".

The names in `__all__` are the public interface. They load on first use, so that importing
`einet` does not import TensorFlow.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from einet.config.config import Config
    from einet.errors import EinetError, InputError
    from einet.policy import Policy, load_policy
    from einet.problem.seeds import Seed
    from einet.problem.spec import Bounds, Spec
    from einet.problem.types import Action, Environment, Observation, Outcome
    from einet.training.api import Trainer, train
    from einet.training.callbacks import Callback, EarlyStop, Episode
    from einet.training.checks import check_env
    from einet.training.session import Result

__version__ = "0.1.0"
__all__ = [
    "Action",
    "Bounds",
    "Callback",
    "Config",
    "EarlyStop",
    "EinetError",
    "Environment",
    "Episode",
    "InputError",
    "Observation",
    "Outcome",
    "Policy",
    "Result",
    "Seed",
    "Spec",
    "Trainer",
    "check_env",
    "load_policy",
    "train",
]

_HOMES = {
    "config.config": ("Config",),
    "errors": ("EinetError", "InputError"),
    "policy": ("Policy", "load_policy"),
    "problem.seeds": ("Seed",),
    "problem.spec": ("Bounds", "Spec"),
    "problem.types": ("Action", "Environment", "Observation", "Outcome"),
    "training.api": ("Trainer", "train"),
    "training.callbacks": ("Callback", "EarlyStop", "Episode"),
    "training.checks": ("check_env",),
    "training.session": ("Result",),
}

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"einet.{module}"), name)
    if name == "estimators":
        return importlib.import_module("einet.estimators")
    raise AttributeError(f"module 'einet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
