"""A fitted reference: how it is stored, and reading it back without ever going stale."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from .._arrays import Bools, Floats, Ints
from .._data import keys, storage
from .._data.messages import unknown_name
from .._data.source import Source
from .._deconvolution.rna_content import CellCounts
from .._multilevel.posterior import sample_variance
from .differences import Links, PairCorrelations
from .hierarchy import Hierarchy, finest_label, labels_of
from .units import cell_counts, companions, counts_per_cell, describe_units, linked_nodes

# Parts of a fit, each a genes × nodes table in varm[keys.slot(key, part)].
MEAN, SD, STUDY_SD, OVERDISPERSION = "mean", "sd", "study_sd", "overdispersion"
QUANTILES = ("q10", "q50", "q90")
STUDY_SHARE, STUDY_LOG_BAYES_FACTOR = "study_share", "study_log_bayes_factor"
R_HAT, ESS, DIVERGENT = "r_hat", "ess", "divergent"
TABLES = (MEAN, SD, STUDY_SD, OVERDISPERSION, *QUANTILES, STUDY_SHARE, STUDY_LOG_BAYES_FACTOR, R_HAT, ESS, DIVERGENT)
# Plain arrays of genes × the nodes that the record lists: two for `_multilevel.contrasts`, one for `Reference`.
# Linked nodes have the same offset, so they share a column of it.
ARRAYS = CONDITIONAL_SD, LINK_SD, STUDY_OFFSET = "conditional_sd", "link_sd", "study_offset"
# One more, only for sums of cells that keep no record of their bursts.
BURST_SHARE = "burst_share"
# A plain array of genes × the rows of the record's "units": each study's effect on each of its types.
UNIT_EFFECTS = "unit_effects"
# In a compact reference only, a plain array that tells whether two studies measured a gene in a node.
REPLICATED = "replicated"
# A column of var, as scanpy reads it from 10x files. A compact reference stores the ids as bytes, which compress.
GENE_IDS = "gene_ids"
# In format 1 only, an array of genes × pairs of nodes.
CORRELATION = "correlation"
# An array of genes × states, whose types the record lists.
STATES = "states"
# A genes × groups table of `tl.rank_markers`.
MARKER_SCORE = "score"

_ESSENTIAL = (MEAN, SD, STUDY_SD, OVERDISPERSION)
_MADE_BY = "tl.fit_multilevel"

Origin = Literal["counts", "profiles", "moments"]


@dataclass(frozen=True)
class States:
    """The profiles of those types that were given several, such as one for each patient's tumour."""

    expression: Floats  # states × genes, on the scale of exp(mean); NaN is unmeasured
    cell_type: Ints  # per state: its position among the reference's types


@dataclass(frozen=True)
class Reference:
    """What each cell type expresses. Arrays are genes × types, and NaN where a type has no measurement of the gene."""

    genes: pd.Index
    cell_types: pd.Index
    mean: Floats  # of log abundance: exp(mean) × size factor is the expected count
    sd: Floats  # of the posterior of `mean`; with one study it includes `study_sd`
    study_sd: Floats
    overdispersion: Floats  # the variance of a count of mean m is m + overdispersion × m²
    study_correlation: float
    n_studies: int
    origin: Origin
    own_variance: Floats  # of the posterior of `mean`, without the study effect that linked types share
    # The study effect that most linked types were measured with. If only B cells link two platforms, only their genes
    # can be corrected, so `mean` mixes both platforms. `mean + study_offset` stays on one.
    study_offset: Floats
    burst_share: Floats  # of the counts, that may be one cell's; 0 but in sums that keep no record of their bursts
    linked_set: Ints  # per type: the same number for types that a chain of shared studies connects
    companions: Ints  # per type: how many of the others some study measured together with it
    lacks_profile: Bools  # per type: it is no more than a mixture of the others
    placed_share: Floats  # per type: of its RNA, that exp(`mean`) adds up to; about half for three cells
    cell_counts: CellCounts
    differences: Links | PairCorrelations  # read it through `contrast_sd`
    states: States | None = None
    gene_ids: pd.Index | None = None  # a second name for each gene, such as its Ensembl id
    lineages: dict[str, list[str]] = field(default_factory=dict)  # inner node: the leaves below it
    cell_type_key: str | None = None
    study_key: str | None = None
    layer: str | None = None  # that held the counts
    hierarchy: Hierarchy = field(default_factory=Hierarchy)
    kept_share: Floats | float = 1.0  # of each type's RNA, in the genes that were not dropped since the fit
    fit_id: str = ""  # results derived from the fit record it, to notice a refit

    @property
    def sample_variance(self) -> Floats:
        """Return the variance of log expression between samples or patients of a type, counting noise aside."""
        return sample_variance(self.overdispersion)

    def of_genes(self, rows: Ints) -> "Reference":
        """Keep the genes at the positions ``rows``."""
        by_gene = ("genes", "gene_ids", *_ESSENTIAL, "own_variance", "study_offset", "burst_share")
        states = self.states and replace(self.states, expression=self.states.expression[:, rows])
        parts = {name: part[rows] for name in by_gene if (part := getattr(self, name)) is not None}
        return replace(self, states=states, differences=self.differences.of_genes(rows), **parts)

    def contrast_sd(self, first: int, second: int) -> Floats:
        """Return each gene's posterior SD of the difference between two types, in which shared study effects cancel."""
        if first == second:
            return 0 * self.sd[:, first]
        if self.origin == "moments":  # They do not say how many samples a mean rests on, so it may be one.
            return np.sqrt(sample_variance(self.overdispersion[:, [first, second]]).sum(axis=1))
        return np.sqrt(np.maximum(self.differences.variance(self.sd, self.own_variance, first, second), 0))


def reference_result(
    key: str, tables: Mapping[str, Any], *, study_correlation: float, n_studies: int, **record: Any
) -> storage.Result:
    """Lay out a reference for storing. ``tables`` needs `MEAN`, `SD`, `STUDY_SD` and `OVERDISPERSION`."""
    fit_id = hashlib.sha256(np.concatenate([tables[MEAN], tables[SD]]).tobytes())
    fit_id.update(repr([*tables[MEAN].columns, study_correlation, record.get("hierarchy")]).encode())
    record |= {"study_correlation": study_correlation, "n_studies": n_studies, "fit_id": fit_id.hexdigest()}
    record |= {
        "totals": _totals(tables[MEAN].to_numpy(), tables.get(STUDY_OFFSET, 0)),
        "nodes": tables[MEAN].columns.to_numpy(dtype=object),
    }
    if (offset := tables.get(STUDY_OFFSET)) is not None:
        record["offset_column"] = pd.factorize(pd.Series([column.tobytes() for column in offset.T]))[0]
        tables = {**tables, STUDY_OFFSET: offset.take(np.unique(record["offset_column"], return_index=True)[1], axis=1)}
    return storage.Result(
        key,
        uns={name: value for name, value in record.items() if value is not None},
        varm={keys.slot(key, part): table for part, table in tables.items()},
    )


def describe_samples(source: Source, columns: Sequence[str], hierarchy: Hierarchy) -> dict[str, Any]:
    """Return the entries of a record by which `load_reference` knows the tree, the samples and their labels."""
    return {
        "hierarchy": {
            "node": np.array(list(hierarchy.parent), dtype=object),
            "parent": np.array(list(hierarchy.parent.values()), dtype=object),
        },
        "fingerprints": {
            "samples": _fingerprint(source),
            "columns": np.array(columns, dtype=object),
            "labels": np.array([_fingerprint(source, column) for column in columns], dtype=object),
        },
    }


def load_reference(source: Source, key: str = keys.MULTILEVEL, nodes: Sequence[str] | None = None) -> Reference:
    """Read the fit stored under ``key``: of the leaves of its hierarchy, or else of ``nodes``."""
    record = read_fit_record(source, key)
    arrays = read_arrays(source, key)
    stored = pd.Index(list(record["nodes"])) if "nodes" in record else read_part(source, key, MEAN).columns
    tree = record.get("hierarchy", {"node": [], "parent": []})
    hierarchy = Hierarchy(dict(zip(map(str, tree["node"]), map(str, tree["parent"]), strict=True)))
    lineages = hierarchy.lineages(stored)
    wanted = [node for node in stored if node not in lineages] if nodes is None else list(map(str, nodes))
    chosen = pd.Index(wanted).unique()
    if len(unknown := chosen.difference(stored)):
        raise unknown_name("cell type", unknown[0], stored)
    positions = stored.get_indexer(chosen)
    offset = arrays.get(STUDY_OFFSET, np.zeros(arrays[MEAN].shape, np.float16))
    arrays[STUDY_OFFSET] = offset[:, record.get("offset_column", slice(None))]
    # Each type's values lie side by side, as contrasts read them.
    parts = {
        part: np.asfortranarray(arrays[part][:, positions], float)
        for part in (*_ESSENTIAL, *ARRAYS, BURST_SHARE)
        if part in arrays
    }
    units = units_of(source, key, record)
    linked_set = linked_nodes(units, stored, lineages)[positions] * (record["n_studies"] > 1)
    own_variance, differences = _read_differences(record, parts, arrays.get(CORRELATION), positions, linked_set)
    placed_share = record.get("placed_share", np.ones(len(stored)))[positions]
    return Reference(
        genes=source.adata.var_names,
        cell_types=chosen,
        **{part: parts[part] for part in _ESSENTIAL},
        origin=origin_of(record),
        own_variance=own_variance,
        study_offset=parts[STUDY_OFFSET],
        burst_share=parts.get(BURST_SHARE, np.zeros(parts[MEAN].shape)),
        differences=differences,
        linked_set=linked_set,
        companions=companions(units, chosen),
        lacks_profile=chosen.isin(record.get("lacks_profile", [])),
        cell_counts=cell_counts(units, chosen, record["totals"][positions] / placed_share),
        gene_ids=_read_gene_ids(source, arrays.get(GENE_IDS)),
        states=_read_states(record, arrays.get(STATES), chosen),
        study_correlation=float(record["study_correlation"]),
        n_studies=int(record["n_studies"]),
        lineages=lineages,
        cell_type_key=record.get("cell_type_key"),
        study_key=record.get("study_key"),
        layer=record.get("layer"),
        hierarchy=hierarchy,
        kept_share=(_totals(arrays[MEAN], arrays[STUDY_OFFSET]) / record["totals"])[positions],
        placed_share=placed_share,
        fit_id=record["fit_id"],
    )


def read_arrays(source: Source, key: str) -> dict[str, np.ndarray]:
    """Return those parts of a fit that a `Reference` is made from, unchecked. They may be the user's own arrays."""
    varm = source.adata.varm  # anndata checks every table at each access.
    for name in (keys.slot(key, part) for part in _ESSENTIAL):
        if name not in varm:
            raise KeyError(f"varm[{name!r}] is missing. Rerun the call that stored it.")
    parts = (*_ESSENTIAL, *ARRAYS, BURST_SHARE, CORRELATION, STATES, GENE_IDS)
    return {part: np.asarray(storage.loaded(varm[name])) for part in parts if (name := keys.slot(key, part)) in varm}


def _read_differences(
    record: Mapping[str, Any], parts: dict[str, Floats], pairs: Floats | None, positions: Ints, linked_set: Ints
) -> tuple[Floats, Links | PairCorrelations]:
    """Return the types' own variance, and what else a contrast needs."""
    if "link_correlation" in record:
        correlation = record["link_correlation"][np.ix_(positions, positions)]
        links = Links(parts[LINK_SD], correlation, record["unseen_variance"][positions], linked_set)
        return parts[CONDITIONAL_SD] ** 2 + parts[LINK_SD] ** 2, links
    if pairs is not None:
        correlations = PairCorrelations(pairs, positions)
        return correlations.own_variance(parts[SD], linked_set), correlations
    # Moments, and one study in format 1: all types have the same study SD for all genes.
    unseen = (1 - record["study_correlation"]) * np.fmax.reduce(parts[STUDY_SD], axis=0, initial=0) ** 2
    links = Links(np.zeros_like(parts[SD]), np.eye(len(positions)), unseen, linked_set)
    return np.maximum(parts[SD] ** 2 - parts[STUDY_SD] ** 2, 0), links


def _read_gene_ids(source: Source, letters: np.ndarray | None) -> pd.Index | None:
    if GENE_IDS in source.adata.var.columns:
        return pd.Index(storage.loaded(source.adata.var)[GENE_IDS])
    if letters is None:
        return None
    return pd.Index(
        [name.decode() for name in np.ascontiguousarray(letters).view(f"S{letters.shape[1]}")[:, 0].tolist()]
    )


def _read_states(record: Mapping[str, Any], by_gene: Floats | None, cell_types: pd.Index) -> States | None:
    cell_type = cell_types.get_indexer(record.get("state_types", []))
    if by_gene is None or not (wanted := cell_type >= 0).any():
        return None
    return States(by_gene.T[wanted], cell_type[wanted])


def units_of(source: Source, key: str, record: Mapping[str, Any]) -> pd.DataFrame:
    """Return the fit's table of types and studies. Format 1 has none, so there it is made from the samples."""
    if "units" in record:
        return record["units"]
    names, study_key = source.adata.obs_names, record.get("study_key")
    study = labels_of(source, study_key) if study_key and source.has_column(study_key) else pd.Series("", names)
    per_cell = np.full(len(names), np.nan)
    if not record["n_studies"] or not all(map(source.has_column, record["cell_type_columns"])):
        return describe_units(source, pd.Series(np.nan, names), study, np.ones(len(names)), per_cell)
    layer = record.get("layer") if record.get("layer") in source.layer_names() else None
    if source.has_column(keys.N_CELLS) and (layer is not None or source.adata.X is not None):
        per_cell = counts_per_cell(source, source.dense(layer))
    return describe_units(source, fitted_nodes(source, key), study, fitted_size_factors(source, key), per_cell)


def read_part(source: Source, key: str, part: str) -> pd.DataFrame:
    """Return one genes × nodes table of a fit, unchecked."""
    name = keys.slot(key, part)
    if (values := source.adata.varm.get(name)) is None or hasattr(values, "columns"):
        return storage.read_table(source.adata, "varm", name).astype(float)
    nodes = pd.Index(list(storage.loaded(source.adata.uns[key]["nodes"])))
    return pd.DataFrame(np.asarray(storage.loaded(values), dtype=float), source.adata.var_names, nodes)


def in_several_studies(source: Source, key: str) -> pd.DataFrame:
    """Tell, for genes × nodes, whether two studies measured them."""
    if keys.slot(key, STUDY_SHARE) in source.adata.varm:
        return read_part(source, key, STUDY_SHARE).notna()
    if keys.slot(key, REPLICATED) in source.adata.varm:
        return read_part(source, key, REPLICATED).astype(bool)
    return read_part(source, key, MEAN).notna() & False


def read_fit_record(source: Source, key: str) -> Mapping[str, Any]:
    """Return ``uns[key]``, if the samples and their labels are still those that were fitted."""
    record = storage.read_record(source.adata, key, _MADE_BY)
    if "fit_id" not in record:
        raise KeyError(f"uns[{key!r}] is not a fitted reference. Run `scsig.{_MADE_BY}` first.")
    if fitted := record.get("fingerprints"):
        origin = origin_of(record)
        call = _MADE_BY if origin == "counts" else f"pp.reference_from_{origin}"
        way_out = f"since uns[{key!r}] was fitted, so that result is stale. Please refit with `scsig.{call}`."
        if fitted["samples"] != _fingerprint(source):
            raise ValueError(f"Samples were removed, added or renamed {way_out}")
        # A modality taken out of its MuData has lost the container's columns, and is none the worse.
        for column, fingerprint in zip(fitted["columns"], fitted["labels"], strict=True):
            if source.has_column(column) and fingerprint != _fingerprint(source, column):
                raise ValueError(f"The labels in obs[{column!r}] have changed {way_out}")
    return record


def fitted_size_factors(source: Source, key: str) -> Floats:
    """Return the size factors that the fit ``key`` used. Another call may have put others in ``obs["size_factor"]``."""
    stored = storage.slots_of(source.adata.uns[key]).get("obs", ())
    copies = [name for name in stored if name != keys.SIZE_FACTOR and source.has_column(name)]
    return source.column(copies[0] if copies else keys.SIZE_FACTOR).to_numpy(float)


def fitted_nodes(source: Source, key: str) -> pd.Series:
    """Return the node of the hierarchy at which the fit ``key`` placed each sample."""
    return finest_label(source, list(read_fit_record(source, key)["cell_type_columns"]))


def made_from(key: str, reference: Reference) -> dict[str, Any]:
    """Return the entry by which a result derived from a fit remembers it."""
    return {"fit": {"key": key, "fit_id": reference.fit_id}}


def require_same_fit(source: Source, key: str, made_by: str) -> str:
    """Return the key of the fit that ``uns[key]`` was derived from, unless that has been replaced since."""
    fit = storage.read_record(source.adata, key, made_by).get("fit")
    if fit is None or read_fit_record(source, fit["key"])["fit_id"] != fit["fit_id"]:
        raise ValueError(f"uns[{key!r}] does not come from the present fit. Run `scsig.{made_by}` again.")
    return str(fit["key"])


def origin_of(record: Mapping[str, Any]) -> Origin:
    """Tell what a reference was made from."""
    return record.get("origin", "counts" if record["n_studies"] else "moments")


def _totals(mean: Floats, offset: Floats | float) -> Floats:
    """Sum each node's abundance over the genes that all have. Never zero, so that two totals can be divided."""
    values = np.add(mean, offset, dtype=float)
    return np.exp(values[np.isfinite(values).all(axis=1)]).sum(axis=0) + np.finfo(float).tiny


def _fingerprint(source: Source, column: str | None = None) -> str:
    """Digest the samples' names, with their labels in ``column``, in a way that ignores their order."""
    names = source.adata.obs_names.astype(str)
    rows = list(names) if column is None else list(zip(names, map(str, labels_of(source, column)), strict=True))
    return hashlib.sha256(json.dumps(sorted(rows)).encode()).hexdigest()
