"""The host's part of training: reload epochs, reports, checkpoints and pauses."""
