"""Putting samples on one scale: TMM, sequencing depth and unmeasured genes, on plain arrays."""
