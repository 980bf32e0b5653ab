"""The settings of SlateQ."""

from __future__ import annotations

from typing import Any

from einet.algorithms.isq.settings import ISQSettings
from einet.config.settings import Setting
from einet.core.errors import InputError
from einet.core.spec import Spec


class SlateQSettings(ISQSettings):
    names = ("slateq",)
    factory = "einet.algorithms.slateq.slateq:SlateQ"
    networks = "SHAREEINET", "VANILLA"
    weights = "slateq"
    has_q_values = False
    takes_hook = False
    takes_muon_recipe = False

    slateq_strategy = Setting(
        str, "the slate that it bootstraps on.", choices=("QL", "SARSA", "MYOP"), default="QL"
    )
    # These need a Q-value for each pick, but SlateQ learns only the value of a click on each item.
    dueling = double_q = num_atoms = targets = conservative = exploration = from_rule = None
    ratio_progressive = None

    def defaults_on_gpu(self, spec: Spec) -> dict[str, Any]:
        return {}

    def required(self, config: Any) -> dict[str, Any]:
        return {"gamma": 0} if config.slateq_strategy == "MYOP" else {}

    def check(self, config: Any, spec: Spec) -> None:
        if spec.click_feature is None or spec.n_commands > 1 or spec.can_stop:
            raise InputError(
                f"--AGENT={config.agent} needs a task with clicks, one command and no stop, such "
                "as slate_recommendation."
            )
