"""How an agent declares its settings, its defaults and its abilities."""

from __future__ import annotations

import functools
from typing import Any

from einet.config.groups import SHARING_SCHEMES, Common, Shared
from einet.config.settings import ALIASES, Setting, Settings, flag
from einet.config.task import TaskConfig
from einet.core.errors import InputError
from einet.core.spec import Spec

# The `required` values of an agent that has neither a replay nor a target network.
NO_REPLAY = {"replay_sequences": 0, "learn_from_fresh": True, "warmup_steps": 0, "update_target": 0}


class Declaration:
    """The settings of an agent or an encoder. An attribute that is a `Setting` adds one."""

    @functools.cached_property
    def declared(self) -> dict[str, Setting]:
        """All of the settings that it has, by name."""
        found = self._inherited()
        for base in reversed(type(self).__mro__):
            found |= {name: item for name, item in vars(base).items() if isinstance(item, Setting)}
        return {name: item for name, item in found.items() if getattr(self, name, item) is not None}

    @property
    def own(self) -> dict[str, Setting]:
        """Those of its settings that are in no shared group."""
        shared = Shared.declared()
        return {name: item for name, item in self.declared.items() if name not in shared}

    @property
    def own_defaults(self) -> dict[str, Any]:
        return {name: item.default for name, item in self.own.items()}

    def _inherited(self) -> dict[str, Setting]:
        """Returns the settings that it takes from the shared groups."""
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        """Refuses an attribute that would silently have no effect, or another than was meant."""
        if Declaration in cls.__bases__:
            return
        base: Any = cls.__mro__[1]()
        kind = next(each for each in cls.__mro__ if Declaration in each.__bases__)
        taken = {*dir(kind), *dir(Shared), *TaskConfig.declared(), *ALIASES}
        for name, value in vars(cls).items():
            if isinstance(value, Setting):
                if name in taken or not name.islower():
                    raise InputError(
                        f"{cls.__qualname__} cannot declare {flag(name)}: a setting needs a name "
                        "in lower case that einet does not use already."
                    )
            elif name.startswith("_") or name in dir(kind):
                continue
            elif value is not None or name not in base.declared:
                raise InputError(
                    f"{cls.__qualname__}.{name} must be a Setting or an ability. To change a "
                    "default, override the method `defaults`."
                )


class AgentSettings(Declaration):
    """What an agent has and can do. This base class has all of the shared settings.

    A subclass adds a setting as an attribute, `tau = Setting(float, "...", default=0.03)`, and
    drops an inherited one by making it None. A plug-in nests its subclass in its algorithm, under
    the name `Settings`, and also inherits the declaration of any agent that it extends.

    Attributes:
        names: For a built-in agent, its value of --AGENT, followed by any other spellings.
        factory: For a built-in agent, its class as `module:name`.
        groups: The groups of `einet.config.groups` that it has, besides `Common`.
        networks: The values of --NETWORK that it takes. The first is its default.
        weights: Agents with the same word here can use each other's weights.
        rule: What an agent plays if it learns nothing: "random", or the "task"'s rule.
        plays: Whether it can learn from its own play.
        overlaps: Whether it learns as well from play that lags by one iteration; see --OVERLAP.
        reads_logs: Whether it can learn from logs.
        reads_links: Whether an item's value may depend on the items that it is linked to.
        takes_hook: Whether it honours a task's `allowed_after`.
        takes_limits: Whether it learns to keep --LIMITS.
        takes_elapsed: Whether it discounts by the time that a step took, with --ELAPSED.
        takes_muon_recipe: Whether it uses the `muon_defaults` that a task has tuned for ISQ.
        has_q_values: Whether it picks by Q-values, of which a softmax can be taken.
        has_values: Whether those are in units of reward, and not only an order.
        has_logits: Whether it is a stochastic policy, whose softmax is of logits instead.
        has_index: Whether it gives each choice a priority that does not depend on other picks.
        has_phases: Whether it makes its picks one after another, and not all at once.
        slow_with_many_picks: Whether the user should hear of the one-pass agent when K is large.
        serves_any_k: Whether its weights serve for any number of picks, with or without a stop.
        adapts_to_stop: Whether it can add a stop to stored weights, if its encoder can.
        exportable: Whether its best play needs no random draws.
    """

    names: tuple[str, ...] = ()
    factory = ""
    groups: tuple[type[Settings], ...] = (Shared,)
    networks: tuple[str, ...] = ("SHAREEINET", *SHARING_SCHEMES)
    weights = ""
    rule = ""
    plays = True
    overlaps = False
    reads_logs = True
    reads_links = True
    takes_hook = True
    takes_limits = False
    takes_elapsed = False
    takes_muon_recipe = False
    has_q_values = True
    has_values = True
    has_logits = False
    has_index = False
    has_phases = True
    slow_with_many_picks = False
    serves_any_k = False
    adapts_to_stop = False
    exportable = True

    def defaults(self, spec: Spec) -> dict[str, Any]:
        """Returns the defaults that replace those of the task and the preset."""
        return {}

    def defaults_on_logs(self, spec: Spec) -> dict[str, Any]:
        """Returns the defaults that replace the usual ones of a run on logs that hardly explore."""
        return {}

    def defaults_on_gpu(self, spec: Spec) -> dict[str, Any]:
        """Returns the defaults of --PRESET=gpu, which replace all others, or {} if it has none."""
        return {}

    def required(self, config: Any) -> dict[str, Any]:
        """Returns the settings that can have only one value, with that value."""
        return {}

    def check(self, config: Any, spec: Spec) -> None:
        """Raises `InputError` if the agent cannot work with this complete config on this task."""

    def _inherited(self) -> dict[str, Setting]:
        groups: tuple[type[Settings], ...] = Common, *self.groups
        return {k: item for group in groups for k, item in group.declared().items()}
