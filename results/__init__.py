"""The published results, and the commands that remake them. Run those from the repository root."""
