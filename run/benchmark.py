"""einet benchmark [flags]

Measures speed and memory on this machine, as ratios within one run, and prints Markdown. It
trains for real, in a temporary folder, so keep the machine quiet. On two cores time_to_score
takes about ten minutes, endurance half an hour, and each other section a few minutes.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from einet.config.settings import Settings, setting
from einet.errors import ExitStatus
from run import flags, process
from run.benchmarks.sections import SECTIONS

_ON_REQUEST = ("cartpole", "endurance")  # one needs an extra, and the other is long


@dataclass(frozen=True, kw_only=True)
class Options(Settings):
    section: tuple[str, ...] = setting(
        str,
        "What to measure; by default all but cartpole and endurance.",
        "Benchmark",
        choices=tuple(SECTIONS),
        many=True,
    )


def main(argv: Sequence[str]) -> int:
    options = flags.parse(argv, __doc__, Options).get(Options)
    for name in options.section or [name for name in SECTIONS if name not in _ON_REQUEST]:
        print(f"## {name}\n\n{SECTIONS[name].__doc__}\n", flush=True)
        with tempfile.TemporaryDirectory(prefix="einet-benchmark-") as scratch:
            print(SECTIONS[name](Path(scratch)).markdown(), flush=True)
    return ExitStatus.DONE


if __name__ == "__main__":
    process.launch(main)
