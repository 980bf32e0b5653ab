"""Settings: their declarations, presets and checks. Nothing here needs TensorFlow."""
