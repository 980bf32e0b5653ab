"""What `--help` prints: the flags that most people need, and the rest by topic."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from einet.config.config import Config, Launch
from einet.config.settings import ALIASES, PLUGIN_FORMS, Setting, Settings, flag
from einet.config.task import TaskConfig
from einet.core.errors import InputError

Entry = tuple[type[Settings], str, Setting]  # the class that declares a setting, its name, and it

_ALL = "all"
_ASKS = {"--help": "", "-h": "", "-help": "", "--helpshort": "", "--helpfull": _ALL}
# Plain --help lists all of a command's own flags. Of these long lists, it shows only `_COMMON`.
_LONG_LISTS = (TaskConfig, Config, Launch)
_COMMON = {
    *(
        "environment",
        "env_kwargs",
        "rule",
        "limits",
        "elapsed",
        "agent",
        "seed",
        "warm_start",
        "gamma",
    ),
    *("train_step", "train_episode", "total_reload", "max_minutes"),
}
_WIDTH = 100
_INDENT = 26


def topic_asked(argv: Sequence[str]) -> str | None:
    """Returns the topic of --help: "" if it names none, and None if no help is asked for."""
    for word in argv:
        name, _, topic = word.partition("=")
        if name in _ASKS:
            return _as_topic(topic) or _ASKS[name]
    return None


def page(usage: str, entries: Sequence[Entry], topic: str) -> str:
    if topic:
        return "\n".join(_by_group(_of_topic(entries, topic))).lstrip()
    rare = [x for x in entries if issubclass(x[0], _LONG_LISTS) and x[1] not in _COMMON]
    lines = [usage.strip(), *_by_group([x for x in entries if x not in rare]), ""]
    if rare:
        more = f"--help=TOPIC lists more flags. The topics are {_topics(rare)}."
        lines.append(textwrap.fill(more, _WIDTH, break_on_hyphens=False))
    return "\n".join([*lines, "--flagfile=FILE reads flags from a file, one a line."])


def _of_topic(entries: Sequence[Entry], topic: str) -> list[Entry]:
    found = [x for x in entries if topic in (_ALL, _as_topic(x[2].group))]
    if not found and topic != _ALL:
        raise InputError(f"The topic of --help must be one of {_topics(entries)}, not {topic!r}.")
    return found


def _topics(entries: Sequence[Entry]) -> str:
    return ", ".join([*dict.fromkeys(_as_topic(item.group) for *_, item in entries), _ALL])


def _as_topic(heading: str) -> str:
    return "-".join(heading.lower().split())


def _by_group(entries: Sequence[Entry]) -> list[str]:
    lines = []
    for group in dict.fromkeys(item.group for *_, item in entries):
        lines += ["", f"{group}:"]
        lines += [_entry(name, item) for _, name, item in entries if item.group == group]
    return lines


def _entry(name: str, item: Setting) -> str:
    first = f"  {label(name, item)} ".ljust(_INDENT)
    return textwrap.fill(
        meaning(name, item), _WIDTH, initial_indent=first, subsequent_indent=" " * _INDENT
    )


def label(name: str, item: Setting) -> str:
    return f"--[no]{name.upper()}" if item.kind is bool else flag(name)


def meaning(name: str, item: Setting) -> str:
    """Returns a flag's help, with its choices, its other names and its default."""
    text = [item.about]
    if item.choices:
        spelt = (
            "/".join([choice, *(alias for alias, to in item.aliases.items() if to == choice)])
            for choice in item.choices
        )
        text.append(f"One of {', '.join([*spelt, *(PLUGIN_FORMS if item.plugins else ())])}.")
    text += [f"Also {flag(alias)}." for alias, to in ALIASES.items() if to == name]
    if item.many:
        text.append("May be repeated.")
    if item.default not in (None, "", ()) and (item.default or not item.switch):
        text.append(f"Default: {item.default}.")
    return " ".join(text)
