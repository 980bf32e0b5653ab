"""The `einet` command."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import NoReturn

import einet
from einet.core.errors import ExitStatus, InputError
from run import process

COMMANDS = {
    "improve": "from a simulator and a rule to a proven policy, with a report",
    "train": "train a policy, or resume a run",
    "tune": "search the constants of your own rule",
    "evaluate": "score a run or a rule, or animate an episode",
    "compare": "play runs, exports and rules on the same seeds, and say which is better",
    "explain": "say why a policy picks as it does",
    "report": "write one HTML page on a run",
    "plot": "draw curves and tables across runs",
    "status": "list the runs under a folder, or cancel their chains",
    "sweep": "search over flags and seeds, here or on Slurm",
    "submit": "train as a chain of Slurm jobs",
    "export": "write a policy as a SavedModel and an ONNX file",
    "collect": "log a run or a rule at play, with its propensities",
    "offline": "train a policy on logs",
    "estimate": "estimate from logs what a policy would earn",
    "rank": "rank the items of a table, by a run on a history table",
    "doctor": "check that this machine can train, save and resume",
    "benchmark": "measure speed and memory on this machine",
}


def main(argv: Sequence[str]) -> int:
    name = argv[0] if argv else "--help"
    if name in COMMANDS:
        return importlib.import_module(f"run.{name}").main(argv[1:])
    if name == "--version":
        print(f"einet {einet.__version__}")
    elif name in ("--help", "-h"):
        print("einet COMMAND [flags]\n")
        for command, about in COMMANDS.items():
            print(f"  {command:<12}{about}")
        print("\n`einet COMMAND --help` lists a command's flags.")
    else:
        raise InputError(f"The command must be one of {', '.join(COMMANDS)}, not {name!r}.")
    return ExitStatus.DONE


def console() -> NoReturn:
    process.launch(main)


if __name__ == "__main__":
    console()
