"""Run folders and what is in them. Nothing here needs TensorFlow, and nothing is pickled."""
