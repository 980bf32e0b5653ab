"""Whether the atoms of a run span its returns."""

from __future__ import annotations

from einet.config.config import Config
from einet.learning.snapshots import Snapshot

_NEAR_THE_EDGE = 0.03  # as a share of the atoms' range


def beyond_atoms(config: Config, online: Snapshot, mean_q: float) -> str | None:
    """Says how they do not. Centred returns average about 0, so there the spread tells."""
    low, high = config.v_min, config.v_max
    if not config.center_rate:
        if min(mean_q - low, high - mean_q) >= _NEAR_THE_EDGE * (high - low):
            return None
        return (
            f"Returns average {mean_q:.3g}, at the edge of --V_MIN={low:g} and --V_MAX={high:g}. "
            "Those beyond these all look alike, so a wider range may learn more."
        )
    if not config.normalize or (spread := float(online.scales.unit)) < (high - low) / 2:
        return None
    return (
        f"Returns spread by about {spread:.3g} around their mean, but the atoms reach only from "
        f"{low:g} to {high:g}. Give a wider --V_MIN and --V_MAX, with "
        f"--CENTER_RATE={config.center_rate:g} to keep them relative to that mean."
    )
