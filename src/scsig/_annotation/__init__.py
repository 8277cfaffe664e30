"""Label cells from a fitted reference, on plain arrays."""
