"""Simulators that run in Python, on the host: Gymnasium and PettingZoo environments."""
