"""Every key that scsig stores results under, and the version of their format."""

import re
from urllib.parse import unquote

import pandas as pd

FORMAT_VERSION = 2

# Records in uns. For tl calls this is the default `key_added`, and the prefix of the call's other slots.
PSEUDOBULK = "pseudobulk"
MULTILEVEL = "multilevel"
ADJUSTED = "adjusted"
RANK_MARKERS = "rank_markers"
BLADE = "blade"
ANNOTATION = "scsig"
DISTRIBUTIONS = "distributions"
CONVOLUTION = "convolution"
DIFFERENTIAL_ABUNDANCE = "differential_abundance"
DIFFERENTIAL_EXPRESSION = "differential_expression"
SIZE_FACTORS = "size_factors"
GENE_REPORT = "harmonize_genes"
CONCAT_STUDIES = "concat_studies"
REDUNDANT_SAMPLES = "redundant_samples"
PP_RECORDS = (PSEUDOBULK, SIZE_FACTORS, GENE_REPORT, CONCAT_STUDIES, REDUNDANT_SAMPLES)
TL_RECORDS = (
    MULTILEVEL,
    ADJUSTED,
    RANK_MARKERS,
    BLADE,
    ANNOTATION,
    DISTRIBUTIONS,
    CONVOLUTION,
    DIFFERENTIAL_ABUNDANCE,
    DIFFERENTIAL_EXPRESSION,
)

# Slots with names of their own.
CELL_TYPE = "cell_type"  # obs
STUDY = "study"  # obs
N_CELLS = "n_cells"  # obs
TMM_FACTOR = "tmm_factor"  # obs
SIZE_FACTOR = "size_factor"  # obs
OWN_SIZE_FACTOR = "own_size_factor"  # obs, after a call's key: the size factors, if it computed them
GIVEN_SIZE_FACTOR = "given_size_factor"  # obs, after a fit's key: the size factors, if it did not
RNA_PER_CELL = ("rna_per_cell", "rna_per_cell_sd")  # obs of a reference: as measured, and the SD of its logarithm
MEASURED = "measured"  # varm, genes × studies
MEASURED_AS = "measured_as"  # obs: which column of that table a row belongs to, even after its study is renamed
EFFECTIVE_CELLS = "effective_cells"  # layers: (Σ y)² / Σ y² over the cells of a pseudobulk
SECOND_FOLD_CHANGE = "second_fold_change"  # varm

# What other tools' pseudobulks store.
OTHER_N_CELLS = ("n_obs_aggregated", "psbulk_cells", "psbulk_n_cells")  # obs: scanpy, decoupler 2 and decoupler 1
SCANPY_SUM, SCANPY_EXPRESSING = "sum", "count_nonzero"  # layers: the counts, and how many cells have any
DECOUPLER_EXPRESSING = "psbulk_props"  # layers: the share of cells that have any

# HDF5 and zarr read slashes as paths, and reserve names that start with a dot or underscore.
_UNSAFE = re.compile(r"[%/\\\x00-\x1f]|^[._]|^z(?=arr\.json$)")


def slot(key: str, part: str) -> str:
    """Name one part of the result ``key``: ``slot("blade", "fractions")`` is ``"blade_fractions"``."""
    return f"{key}_{escape(part)}"


def own_slot(name: str, key: str, default_key: str) -> str:
    """Name a slot that goes without a prefix under the default key only, so that two results never share it."""
    return name if key == default_key else slot(key, name)


def is_depth(column: object) -> bool:
    """Tell whether an ``obs`` column holds sequencing depths, which are relative to the samples that they came with."""
    return column in (TMM_FACTOR, SIZE_FACTOR) or str(column).endswith(("_" + OWN_SIZE_FACTOR, "_" + GIVEN_SIZE_FACTOR))


def escape(label: str) -> str:
    """Percent-encode what a file cannot hold in a key. Distinct labels stay distinct."""
    return _UNSAFE.sub(lambda match: f"%{ord(match.group()):02X}", label)


def escape_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Make labels used as column names safe to save."""
    return table.set_axis([escape(str(label)) for label in table.columns], axis="columns")


def unescape_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return a copy of a stored table under its true labels."""
    return table.set_axis([unquote(name) for name in table.columns], axis="columns").copy()
