"""The parts of a stored deconvolution, each under ``keys.slot(key, part)``."""

FRACTIONS = "fractions"  # obsm: of cells if uns[key]["kind"] is CELLS, and else of RNA
FRACTIONS_SD = "fractions_sd"  # obsm
RNA_SHARES = "rna_shares"  # obsm
COVARIANCE = {FRACTIONS: "covariance", RNA_SHARES: "rna_covariance"}  # obsm: samples × types², row by row
UNEXPLAINED = "unexplained"  # obs
RESIDUAL_SD = "residual_sd"  # obs
WEIGHT = "weight"  # var
PROFILES = "profiles"  # varm
MOVEMENT = "movement"  # varm

CELLS, RNA = "cells", "rna"
