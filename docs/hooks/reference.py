"""An MkDocs hook that writes the reference of the flags and of the Python API from the source."""

from __future__ import annotations

import contextlib
import html
import importlib
import io
from collections.abc import Iterator, Sequence
from unittest import mock

from mkdocs.structure.pages import Page

import einet
from run import help_text
from run.__main__ import COMMANDS


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    write = {"reference/flags.md": _flags, "reference/api.md": _api}.get(page.file.src_uri)
    return "\n\n".join([markdown, *write()]) if write else markdown


def _flags() -> Iterator[str]:
    """Lists the flags of `train` once, and for each other command only those that it adds."""
    of_train = _help_of("train")[1]
    for command in sorted(COMMANDS, key=lambda name: name != "train"):
        usage, entries = _help_of(command)
        yield f"## einet {command}\n\n```text\n{usage.strip()}\n```"
        shared = [] if command == "train" else [x for x in entries if x in of_train]
        own = [x for x in entries if x not in shared]
        if command != "train":
            yield _table(own)
        else:
            for group in dict.fromkeys(item.group for *_, item in own):
                yield f"### {group}\n\n{_table([x for x in own if x[2].group == group])}"
        if shared:
            labels = ", ".join(f"`{help_text.label(name, item)}`" for _, name, item in shared)
            yield f"It also takes these flags of [`train`](#einet-train): {labels}."


def _help_of(command: str) -> tuple[str, Sequence[help_text.Entry]]:
    """Returns the usage and the flags that a command would print for --help."""
    with (
        mock.patch.object(help_text, "page") as page,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        importlib.import_module(f"run.{command}").main(["--help"])
    return page.call_args.args[:2]


def _table(entries: Sequence[help_text.Entry]) -> str:
    rows = ["| Flag | Meaning |", "|---|---|"]
    for _, name, item in entries:
        meaning = html.escape(help_text.meaning(name, item), quote=False)
        rows.append(f"| `{help_text.label(name, item)}` | {meaning.translate(_AS_TEXT)} |")
    return "\n".join(rows)


_AS_TEXT = {ord(x): f"\\{x}" for x in "*_[]|"}


def _api() -> Iterator[str]:
    for module in (einet, einet.agents, einet.estimators):
        yield f"## {module.__name__}"
        for name in module.__all__:
            # The base classes of the names in `einet` have no entry, so their members go here.
            options = f"options: {{inherited_members: {module is einet and name != 'Config'}}}"
            yield f"::: {module.__name__}.{name}\n    {options}"
    yield "## envs\n\n::: envs.make"
