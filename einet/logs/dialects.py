"""Logs that name their actions: ReAgent's rows, and flat tables of impressions.

Both are the case N = K = 1: the features are the one item, and each name is a command.
"""

from __future__ import annotations

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from einet.errors import InputError
from einet.logs.cells import label, numbers, parsed
from einet.logs.sources import Block
from einet.logs.text import Header, plain_name

_MOST_NAMES = 10_000  # of actions, or of features
_MOST_CATEGORIES = 1000
_FRACTION = re.compile(r"[+-]?\d*\.\d+")
_NO_VALUE = {"na", "n/a", "#n/a", "null", "none", "-", "?"}
# The columns that each role is looked for in, unless --COLUMNS names one.
_ROLES = {
    "item": ("item", "item_id", "action"),
    "reward": ("reward", "click"),
    "propensity": ("propensity", "propensity_score", "action_probability"),
    "target_propensity": ("target_propensity",),
    "position": ("position",),
    "episode": ("episode", "mdp_id"),
    "step": ("step", "sequence_number"),
    "terminated": ("terminated", "terminal"),
}
_LISTS = ("features", "metrics")


@dataclass(frozen=True)
class Names:
    """What the numbers of such a log stand for.

    Attributes:
        commands: The action or item that each command is.
        features: The feature in each place.
        categories: For a feature that is text, its values; each is given as its index, or -1.
    """

    commands: list[str]
    features: list[str]
    categories: dict[str, list[str]] = field(default_factory=dict)


class _Rows(NamedTuple):
    actions: list[str]
    possible: list[list[str] | None]
    features: dict[str, Any]  # the cells, by name


class Dialect:
    def __init__(self, mapping: str) -> None:
        """`mapping` is the value of --COLUMNS."""
        pairs = [part.partition("=") for part in mapping.split(",") if part.strip()]
        self._given = {plain_name(role): plain_name(names) for role, _, names in pairs}
        if len(self._given) < len(pairs) or not all(
            role in (*_ROLES, *_LISTS) and names for role, names in self._given.items()
        ):
            raise InputError(
                "--COLUMNS must be role=column pairs with commas between them, each role once and "
                f"one of {', '.join((*_ROLES, *_LISTS))}, not {mapping!r}."
            )

    @property
    def header(self) -> Header:
        usual = {"reward": _ROLES["reward"], "item": (*_ROLES["item"], "picks")}
        return {role: [self._given[role]] if role in self._given else usual[role] for role in usual}

    def applies(self, block: Block) -> bool:
        return bool(self._given) or not {"items", "picks"} & set(block.names)

    def survey(self, blocks: Iterable[Block]) -> Names:
        """Reads the whole log, so that no number depends on the order of its rows."""
        actions: set[str] = set()
        values: dict[str, set[str]] = defaultdict(set)
        of_text: dict[str, str] = {}  # with the place of the first text
        for block in blocks:
            rows = self._rows(block)
            actions.update(rows.actions, *filter(None, rows.possible))
            for name, cells in rows.features.items():
                kept = values[name]
                if "state_features" not in block.names:
                    new = {_category(cell) for cell in cells} - kept
                    if name not in of_text and (words := set(filter(_is_text, new))):
                        rows_of_text = (i for i, x in enumerate(cells) if _category(x) in words)
                        of_text[name] = block.place(next(rows_of_text))
                    kept.update(new if len(kept) <= _MOST_CATEGORIES else ())
                if name in of_text and len(kept) > _MOST_CATEGORIES:
                    raise block.refusal(0, name, f"text may have {_MOST_CATEGORIES:,} values")
            if max(len(actions), len(values)) > _MOST_NAMES:
                limit = f"at most {_MOST_NAMES:,} actions, and as many features"
                raise InputError(f"{block.place(-1)}: such a log may name {limit}.")
        for name in of_text:
            if fractions := sorted(filter(_FRACTION.fullmatch, values[name])):
                raise InputError(
                    f"{of_text[name]}, field {name}: it holds text among numbers such "
                    f"as {fractions[0]}."
                )
        categories = {name: _ordered(values[name]) for name in sorted(of_text)}
        return Names(_ordered(actions), _ordered(values), categories)

    def translate(self, block: Block, names: Names) -> Block:
        """The block in einet's own fields. Errors name the log's columns."""
        rows, index = self._rows(block), {name: i for i, name in enumerate(names.commands)}
        allowed = np.ones((len(block.lines), 1, len(index)), bool)
        for row, (action, possible) in enumerate(zip(rows.actions, rows.possible, strict=True)):
            if unknown := {action, *(possible or ())} - index.keys():
                raise block.refusal(
                    row, self._item(block), f"the run has no action {min(unknown)!r}"
                )
            if possible is not None:
                if action not in possible:
                    raise block.refusal(row, "possible_actions", f"it lacks the action {action!r}")
                allowed[row] = False
                allowed[row, 0, [index[name] for name in possible]] = True
        features = [self._feature(block, rows, name, names) for name in names.features]
        columns: dict[str, Any] = {
            "items": np.stack(features or [np.zeros(len(allowed))], -1)[:, None],
            "allowed": allowed,
            "picks": np.zeros((len(allowed), 1)),
            "commands": np.array([[index[action]] for action in rows.actions]),
            "metrics": self._metrics(block),
        }
        roles = {role: role for role in ("episode", "step", "terminated", "reward")}
        roles |= {"pick_rewards": "reward", "target_propensities": "target_propensity"}
        roles |= dict.fromkeys(("propensities", "slot_propensities"), "propensity")
        sources = {ours: self._column(block, role) or role for ours, role in roles.items()}
        columns |= {ours: block.column(theirs) for ours, theirs in sources.items()}
        return block._replace(names=columns, read=columns.get, spelling=sources)

    def _rows(self, block: Block) -> _Rows:
        item = self._item(block)
        actions = block.column(item)
        for row, action in enumerate(actions):
            if not isinstance(action, str | int | float) or action != action:
                raise block.refusal(row, item, "it must be a name or a number")
        possible = [
            _names_in(block, row, x) for row, x in enumerate(block.column("possible_actions"))
        ]
        if "state_features" in block.names:
            states = list(map(parsed, block.column("state_features")))
            for row, state in enumerate(states):
                if not isinstance(state, dict):
                    raise block.refusal(row, "state_features", "it must map names to numbers")
            features = {
                label(key): [s.get(key) or 0 for s in states] for key in set().union(*states)
            }
        else:
            columns = [self._column(block, "position"), *self._listed(block, "features")]
            features = {name: block.column(name) for name in columns if name}
        return _Rows(list(map(label, actions)), possible, features)

    def _feature(self, block: Block, rows: _Rows, name: str, names: Names) -> np.ndarray:
        sparse = "state_features" in block.names
        if name not in rows.features and not sparse:
            raise block.refusal(0, name, "it is missing; --COLUMNS=features=... names the features")
        cells = rows.features.get(name, [0] * len(rows.actions))
        if name in names.categories:
            index = {value: i for i, value in enumerate(names.categories[name])}
            return np.array([index.get(_category(cell), -1) for cell in cells], float)
        return numbers(block, sparse * "state_features." + name, 0, cells=cells).needed().values

    def _metrics(self, block: Block) -> Any:
        if not (names := self._listed(block, "metrics")):
            return block.column("metrics")
        columns = zip(*map(block.column, names), strict=True)
        return [dict(zip(names, cells, strict=True)) for cells in columns]

    def _item(self, block: Block) -> str:
        if not (name := self._column(block, "item")):
            raise InputError(
                f"{block.place(0)}: a row needs the fields items and picks, or one of "
                f"{', '.join(_ROLES['item'])}; --COLUMNS=item=NAME says what yours is called."
            )
        return name

    def _column(self, block: Block, role: str) -> str | None:
        if name := self._given.get(role):
            if name not in block.names:
                raise block.refusal(0, name, "--COLUMNS names it, but the log has no such column")
            return name
        found = [name for name in _ROLES[role] if name in block.names]
        if len(found) > 1:
            choice = f"--COLUMNS={role}=NAME says which"
            raise block.refusal(0, " and ".join(found), f"either could be the {role}; {choice}")
        return found[0] if found else None

    def _listed(self, block: Block, role: str) -> list[str]:
        found = []
        for pattern in self._given[role].split("+") if role in self._given else ():
            if not (matches := sorted(fnmatch.filter(block.names, pattern.strip("_")))):
                raise block.refusal(
                    0, pattern, "--COLUMNS names it, but the log has no such column"
                )
            found += matches
        return found


def names_from(stored: Mapping[str, Any] | None) -> Names | None:
    return Names(**stored) if stored else None


def _names_in(block: Block, row: int, cell: Any) -> list[str] | None:
    cell = parsed(cell) if isinstance(cell, str) else cell
    if not isinstance(cell, list | np.ndarray | None):
        raise block.refusal(row, "possible_actions", "it must be a list of names")
    return None if cell is None else list(map(label, cell))


def _category(cell: Any) -> str:
    return "" if cell is None else label(cell)


def _is_text(value: str) -> bool:
    """A gap in a column of numbers does not make it one of text."""
    try:
        float(parsed(value) if value and value.lower() not in _NO_VALUE else 0)
    except (TypeError, ValueError):
        return True
    return False


def _ordered(names: Iterable[str]) -> list[str]:
    """Whole numbers by size, and then the rest as text."""
    return sorted(names, key=lambda x: (0, len(x), x) if x.isdecimal() else (1, 0, x))
