"""The BLADE model and the linear baselines on plain arrays."""
