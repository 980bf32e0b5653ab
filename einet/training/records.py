"""Decides which settings a launch runs with: those of a new run, or of the stored one.

The folders have been read beforehand, and nothing here reads or writes one.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from einet.config import presets, switches
from einet.config.agent import AgentSettings
from einet.config.config import Config
from einet.config.settings import Settings, flag, require
from einet.config.task import HINT_FLAGS, TaskConfig
from einet.core.changes import require_same_task
from einet.core.errors import InputError
from einet.storage.record import SHAPING, Record
from einet.storage.run_folder import StoredRun
from einet.training.validation import TaskFacts

_KWARGS = {
    "env_kwargs",
    "test_env_kwargs",
    "train_env_kwargs",
    "rule",
    "limits",
    "elapsed",
    *HINT_FLAGS,
}


class Request(NamedTuple):
    """What the user has asked for."""

    task: TaskConfig  # with its defaults filled in
    facts: TaskFacts
    given: Config
    gives_rule: bool = False  # whether the user named a rule, from which a new run then starts
    source: Record | None = None  # the run that --WARM_START names, if it exists
    on_gpu: bool = False

    @property
    def if_new(self) -> Config:
        """The given settings, as they apply to a run that has not begun yet."""
        imitates = self.gives_rule and "from_rule" in self.given.traits.declared
        return self.given.over({"from_rule": True}) if imitates else self.given


def decide(request: Request, stored: StoredRun | None, afresh: bool) -> tuple[Record, bool]:
    """Returns the record to run with, and whether it is that of a new run.

    A new run takes the place of a stored one that has taken no step, if the request redefines it.
    `afresh` says that the caller has found that to be so.
    """
    if stored is None:
        return new_record(request), True
    if afresh or is_redefined(stored, request.if_new):
        record = new_record(request)
        if _identity(record) != _identity(stored.record):
            return record, True
    return _resumed_record(request, stored), False


def is_redefined(stored: StoredRun, *given: Settings) -> bool:
    """Whether the given settings replace all of the stored ones, as they can before the first step.

    New flags replace the stored ones if the two conflict. They also do after a failed launch, since
    a stored flag that is now left out may have caused the failure.
    """
    values = {name: value for settings in given for name, value in settings.fixed().items()}
    values.pop("total_reload", None)  # this extends a run, and does not redefine it
    if not (values and stored.is_blank):
        return False
    agree = values.items() <= (stored.record.task.given() | stored.record.config.given()).items()
    only_nodes = values.keys() == {"num_devices"}  # which --NODES sets without the user's asking
    return not agree or (stored.has_failed and not only_nodes)


def new_record(request: Request, agent: AgentSettings | None = None) -> Record:
    """Returns the record of a new run. `agent` stands in for what its agent declares."""
    facts, given = request.facts, request.if_new
    spec, agent = facts.spec, agent or given.traits
    if request.source:
        spec = spec.read_like(request.source.spec)
        given = given.over(_inherited(request.source.config, request, agent))
    if facts.logs:
        require(given.preset != "gpu", given, "preset", "another than gpu for a run on logs")
    elif request.on_gpu and presets.suits_gpu(given, spec):
        given = replace(given, preset="gpu")
    config = presets.resolve(given, spec, agent)
    # A few rows must not undo what many steps have taught.
    if given.learning_rate is None and facts.logs_share < 1:
        config = replace(config, learning_rate=config.learning_rate * facts.logs_share)
    record = Record(request.task, spec, config, config.total_reload, facts.constrained)
    cannot_imitate = config.learns and "from_rule" not in agent.declared
    tests_rule = request.gives_rule and facts.has_rule and cannot_imitate
    return replace(record, logs=facts.logs, inherits=True, tests_rule=tests_rule)


def check_unchanged(stored: StoredRun, given: Settings, kept: Settings) -> None:
    """Refuses a given setting that differs from the `kept` one, unless the run does not use it."""
    for name, value in given.fixed().items():
        if vars(kept).get(name) not in (None, value):
            raise InputError(
                f"{flag(name)} must be {getattr(kept, name)!r} or left out to resume "
                f"{stored.path}, not {value!r}."
            )


def _inherited(source: Config, request: Request, agent: AgentSettings) -> dict[str, Any]:
    """Returns the settings that a warm start takes from its source, whose weights depend on them.

    What the agent requires, or a preset other than the default says, is left as it is.
    """
    given = request.given
    names = {*presets.network_settings(source), *SHAPING, "normalize"} & agent.declared.keys()
    names -= agent.required(given).keys()
    if given.preset not in (None, "fast", "gpu"):
        names -= {"layer", "normalize", *switches.RAINBOW}
    found = {name: value for name, value in source.given().items() if name in names}
    for name, value in found.items():
        if getattr(given, name) not in (None, value):
            raise InputError(
                f"--WARM_START={given.warm_start} needs {flag(name)} to be {value}, not "
                f"{getattr(given, name)}."
            )
    if "v_min" in found:  # the atoms' span was chosen for rewards that were centred like this
        found["center_rate"] = 0.0 if request.facts.spec.can_terminate else source.center_rate
    return found


def _identity(record: Record) -> tuple[object, ...]:
    return record.settings, record.config.seed, record.spec, record.constrained


def _resumed_record(request: Request, stored: StoredRun) -> Record:
    """Returns the stored record, with the changes that a resumed run may have. Refuses others."""
    _check_same_task(request, stored)
    given, record = request.given, stored.record
    config = record.config.with_agent_defaults(record.spec)
    n_epochs = given.total_reload or config.total_reload
    if n_epochs < record.horizon:
        raise InputError(
            f"--TOTAL_RELOAD must be at least {record.horizon} or left out to resume "
            f"{stored.path}, not {n_epochs}."
        )
    if n_epochs <= stored.epochs_done:  # an earlier command that is run again shortens nothing
        n_epochs = max(n_epochs, config.total_reload)
    if stored.lost_its_source and request.source:  # the source has been moved
        config = replace(config, warm_start=given.warm_start)
    check_unchanged(stored, replace(given, total_reload=config.total_reload), config)
    presets.refuse_foreign(given.over({"agent": config.agent}), config.traits)
    upkeep = {name: value for name, value in given.given().items() if name not in given.fixed()}
    config = replace(config, **upkeep, total_reload=n_epochs)
    # A file that is named again is taken from the working directory, as in a new run.
    named = request.task.environment, request.task.rule, given.agent, given.layer
    return replace(record, config=config, logs=request.facts.logs).with_equal(named)


def _check_same_task(request: Request, stored: StoredRun) -> None:
    task, facts, record, path = request.task, request.facts, stored.record, stored.path
    if bool(facts.logs) != bool(record.logs):
        raise InputError(f"{path} is a run on {'logs' if record.logs else 'an environment'}.")
    if facts.logs and record.logs:
        check_unchanged(stored, facts.logs.config, record.logs.config)
        if facts.logs.digest != record.logs.digest:
            raise InputError(f"{path} began on other logs; use --WARM_START to go on with these.")
    check_unchanged(stored, task, record.task)
    if added := sorted(task.given().keys() & _KWARGS - record.task.given().keys()):
        raise InputError(f"{flag(added[0])} must be left out to resume {path}.")
    if record.task.rule_is_plugin and not task.rule_is_plugin:
        raise InputError(f"{path} has the rule {record.task.rule}: pass it again as rule=.")
    spec = facts.spec.ordered_like(record.spec.keys)
    require_same_task(path, record.spec, spec, record.constrained, facts.constrained)
