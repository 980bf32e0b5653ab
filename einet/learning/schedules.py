"""Exploration and learning rate as functions of the global step.

Both run over `config.total_steps` and hold their last value after that.
"""

from __future__ import annotations

import tensorflow as tf

from einet.config.config import Config


def epsilon(config: Config, step: tf.Tensor | int) -> tf.Tensor:
    """1 during warm-up, then falling from `init_eps` to `final_eps`."""
    elapsed = progress(config, step) / config.eps_share
    if config.eps_decay == "linear":
        falling = config.init_eps + (config.final_eps - config.init_eps) * elapsed
    else:
        falling = config.init_eps * tf.exp(-elapsed)
    return tf.where(step < config.warmup_steps, 1.0, tf.maximum(falling, config.final_eps))


def learning_rate(config: Config, step: tf.Tensor | int) -> tf.Tensor:
    """Falls linearly to `final_rate_share` of its first value."""
    return config.learning_rate * (1 - (1 - config.final_rate_share) * progress(config, step))


def progress(config: Config, step: tf.Tensor | int) -> tf.Tensor:
    """From 0, when warm-up ends, to 1."""
    span = max(config.total_steps - config.warmup_steps, 1)
    return tf.clip_by_value(tf.cast(step - config.warmup_steps, tf.float32) / float(span), 0.0, 1.0)
