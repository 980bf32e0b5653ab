"""The built-in tasks, with the rules published by Song et al. (IJCAI 2019)."""

from envs.catalog import make, resolve, spec_of

__all__ = ["make", "resolve", "spec_of"]
