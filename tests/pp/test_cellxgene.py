"""A file in CELLxGENE's layout: logarithms in X, counts in .raw, Ensembl ids as names and symbols in a column."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import scsig

COUNTS = np.random.default_rng(0).poisson(np.geomspace(0.2, 50, 40), (30, 40)).astype(np.float32)
SYMBOLS = [f"SYM{gene}" for gene in range(40)]
TYPES = np.array(["B", "T", "T"] * 10)


@pytest.fixture(params=[sparse.csr_matrix, np.array])
def download(request):
    var = pd.DataFrame({"feature_name": pd.Categorical(SYMBOLS)}, [f"ENSG{gene:011}" for gene in range(40)])
    cells = ad.AnnData(request.param(COUNTS), obs={"cell_type": pd.Categorical(TYPES)}, var=var)
    cells.raw = cells.copy()
    cells.X = request.param(np.log1p(1e4 * COUNTS / COUNTS.sum(axis=1, keepdims=True)))
    return cells


@pytest.fixture(params=["memory", "backed", "lazy"])
def opened(request, download, tmp_path):
    download.write_h5ad(path := tmp_path / "download.h5ad")
    if request.param == "lazy":
        pytest.importorskip("xarray")
        return ad.experimental.read_lazy(path)
    return ad.read_h5ad(path, backed="r" if request.param == "backed" else None)


@pytest.mark.parametrize("rows", [slice(None), np.arange(30) % 4 > 0])
def test_the_error_names_the_arguments_that_lead_to_the_sums(opened, rows):
    cells = opened if isinstance(rows, slice) else opened[rows]
    with pytest.raises(ValueError, match=r"\.raw looks like counts: pass `layer='raw'`.*`gene_symbols='feature_name'`"):
        scsig.pp.pseudobulk(cells, "cell_type")
    sums = scsig.pp.pseudobulk(cells, "cell_type", layer="raw", gene_symbols="feature_name")
    assert list(sums.var_names) == SYMBOLS
    np.testing.assert_array_equal(sums.X, pd.DataFrame(COUNTS[rows]).groupby(TYPES[rows]).sum())


def test_genes_that_only_raw_has_are_kept(download):
    variable = download[:, 5:10].copy()
    assert scsig.pp.pseudobulk(variable, "cell_type", layer="raw").X.sum() == COUNTS.sum()
    assert list(scsig.pp.harmonize_genes(variable, "feature_name").raw.var_names) == SYMBOLS


def test_harmonized_genes_keep_their_raw_counts(download):
    download.var["merged"] = ["SYM1", *SYMBOLS[1:]]
    with pytest.warns(UserWarning, match="summed"):
        renamed = scsig.pp.harmonize_genes(download, "merged")
    counts = renamed.raw.to_adata().to_df()
    assert list(counts) == SYMBOLS[1:]
    np.testing.assert_array_equal(counts, np.c_[COUNTS[:, :2].sum(axis=1), COUNTS[:, 2:]])


def test_other_calls_read_raw_on_the_genes_of_the_data(download):
    joined = scsig.pp.concat_studies({"one": download[:, [7, 3]]}, layer="raw")
    np.testing.assert_array_equal(joined.to_df(), COUNTS[:, [7, 3]])
    download.var_names = SYMBOLS
    with pytest.raises(ValueError, match=r"genes of \.raw .* do not match"):
        scsig.pp.concat_studies({"one": download}, layer="raw")


def test_logarithms_in_raw_are_refused(download):
    download.raw = download.copy()
    with pytest.raises(ValueError, match=r"but \.raw holds fractional"):
        scsig.pp.pseudobulk(download, "cell_type", layer="raw")


def test_unmatched_genes_point_to_the_symbols(download):
    by_id = download.raw.to_adata()
    by_symbol = scsig.pp.harmonize_genes(by_id, "feature_name")
    with pytest.raises(ValueError, match=r"harmonize_genes\(data, 'feature_name'\)"):
        scsig.tl.deconvolve_linear(by_id, by_symbol[:2].to_df().T)
    with pytest.raises(ValueError, match="gene_symbols='feature_name'"):
        scsig.tl.deconvolve_linear(by_symbol, by_id[:2].to_df().T)
