"""The measurements behind `einet benchmark`."""
