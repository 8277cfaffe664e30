"""The cellsig model on plain arrays."""
