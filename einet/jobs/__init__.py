"""Running many jobs: Slurm chains, local process pools and searches. Needs no TensorFlow."""
