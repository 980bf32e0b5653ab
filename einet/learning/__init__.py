"""The compiled part of training: acting, replay, returns and updates."""
