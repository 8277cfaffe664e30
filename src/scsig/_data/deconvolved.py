"""A stored deconvolution: its parts, each under ``keys.slot(key, part)``, and what its fractions count."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import keys, storage
from .messages import listing
from .source import Source

FRACTIONS = "fractions"  # obsm: of cells if uns[key]["kind"] is CELLS, and else of RNA
FRACTIONS_SD = "fractions_sd"  # obsm
RNA_SHARES = "rna_shares"  # obsm
COVARIANCE = {FRACTIONS: "covariance", RNA_SHARES: "rna_covariance"}  # obsm: samples × types², row by row
OWN_COVARIANCE = "own_covariance"  # obsm: the same of log RNA amounts, without the error that all samples share
UNEXPLAINED = "unexplained"  # obs: a share of RNA; layers: the part of the bulk that is in no type's profile
ODD = "odd"  # obs
RESIDUAL_SD = "residual_sd"  # obs
WEIGHT = "weight"  # var
PROFILES = "profiles"  # varm
PRIOR_PROFILES = "prior_profiles"  # varm
PRIOR_SD = "prior_sd"  # varm
COHORT_MODEL = "cohort_model"  # varm: genes × (components + 1), each one's profile and a log offset
MOVEMENT = "movement"  # varm

MALIGNANT = "malignant"  # the type that `malignant=True` adds
CELLS, RNA = "cells", "rna"

_WAY_OUT = "Read each cohort's results before joining them, or run `scsig.tl.blade` on the joined samples."


def read_record(source: Source, key: str) -> Mapping[str, Any]:
    """Return the record of a deconvolution, which `anndata.concat` drops while it keeps the tables."""
    if key not in source.adata.uns and keys.slot(key, FRACTIONS) in source.adata.obsm:
        raise KeyError(f"uns[{key!r}] is gone, as after `anndata.concat` of deconvolved cohorts. {_WAY_OUT}")
    return storage.read_record(source.adata, key, "tl.blade")


def kind_of(source: Source, key: str) -> str:
    """Tell whether the stored fractions are of cells or of RNA. Joined cohorts must agree in that."""
    recorded = read_record(source, key).get("kind")
    if keys.slot(key, RNA_SHARES) not in source.adata.obsm and recorded is not None:
        return str(recorded)
    # Where RNA per cell was unknown, format 1 stored the shares of RNA in the place of the fractions too.
    of_cells, of_rna = (np.asarray(source.adata.obsm[keys.slot(key, name)]) for name in COVARIANCE.values())
    fitted = np.isfinite(of_rna).all(axis=1)
    is_rna = np.isclose(of_cells, of_rna, rtol=1e-9, atol=1e-15).all(axis=1)[fitted]
    if is_rna.any() and not is_rna.all():
        names = source.adata.obs_names[fitted][is_rna]
        raise ValueError(
            f"Cohorts of cell fractions and of RNA shares were concatenated: {listing(names)} "
            f'have only RNA shares. Ask for `kind="rna"`. {_WAY_OUT}'
        )
    return CELLS if not is_rna.all() else str(recorded or RNA)
