"""The settings that name logs and say how to read them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from einet.config.settings import Settings, setting

_logs = partial(setting, group="Logs")


@dataclass(frozen=True, kw_only=True)
class LogConfig(Settings):
    logs: tuple[str, ...] = _logs(
        str, "A JSON Lines, Parquet or CSV file, or a folder of them.", many=True, fixed=False
    )
    columns: str = _logs(
        str,
        "A flat table's columns, as in item=id,reward=click,features=age+user_*,categories=zip.",
        fixed=False,
    )
    terminal_ends: bool = _logs(bool, "Take each episode's last row as terminal.", fixed=False)


@dataclass(frozen=True, kw_only=True)
class OfflineConfig(LogConfig):
    hold_out: float = _logs(
        float, "Share of the rows, in whole episodes, kept for estimates.", high=0.9, default=0.1
    )
