"""The protocol between a task and the learner."""
