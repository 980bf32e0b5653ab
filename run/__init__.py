"""The commands: one thin entry point each, and the only place that reads flags."""
