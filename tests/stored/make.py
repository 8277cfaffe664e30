"""Store the chain's results in this version's format: `python tests/stored/make.py`.

Later versions must go on opening them, so an archive is made once for each format version and never rewritten.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import anndata as ad

import scsig
from scsig._data.keys import FORMAT_VERSION

WORLD = {"n_genes": 40, "n_types": 3}
AWKWARD = {"T": "T/NK", "B": "_B naïve", "Monocyte": "Monocyte"}


def run_chain():
    cells = scsig.datasets.atlas(n_studies=2, donors_per_study=2, cells_per_donor=30, **WORLD)
    cells = ad.AnnData(cells.X, obs=cells.obs, var=cells.var[[]], varm={"measured": cells.varm["measured"]})
    scsig.pp.harmonize_cell_types(cells, AWKWARD)
    reference = scsig.pp.pseudobulk(cells, "cell_type", sample_key="donor", study_key="study")
    scsig.tl.fit_multilevel(reference, hierarchy={"Lymphoid": ["T/NK", "_B naïve"]})
    scsig.tl.adjust(reference)
    scsig.tl.rank_markers(reference)
    scsig.tl.annotate(cells, reference, groupby="cell_type")
    bulk = ad.AnnData(scsig.datasets.cohort(n_samples=4, **WORLD).to_df())
    scsig.tl.blade(bulk, reference)
    return cells, reference, bulk


def readings(cells, reference, bulk):
    """What the accessors give. The archive holds these as they were before saving."""
    lower, upper = scsig.get.fraction_intervals(bulk, parents=True)
    tables = {
        "posterior": scsig.get.posterior(reference, reference.var_names[:3]),
        "markers": scsig.get.markers(reference, n=2),
        "adjusted": reference.to_df("adjusted").iloc[:, :3],
        "fractions": scsig.get.fractions(bulk, parents=True),
        "shares": scsig.get.fractions(bulk, kind="rna"),
        "lower": lower,
        "upper": upper,
        "profiles": scsig.get.profiles(bulk).head(3),
        "purified": scsig.get.purified(bulk, "T/NK").to_df().iloc[:, :3],
        "annotation": cells.uns["scsig"]["summary"],
    }
    return {name: json.loads(table.to_json(orient="split")) for name, table in tables.items()}


def main():
    from mudata import MuData

    cells, reference, bulk = run_chain()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "expected.json").write_text(json.dumps(readings(cells, reference, bulk)))
        cells.write_h5ad(f"{scratch}/cells.h5ad")
        for name, adata in {"reference": reference, "bulk": bulk}.items():
            adata.write_h5ad(f"{scratch}/{name}.h5ad")
            adata.write_zarr(f"{scratch}/{name}.zarr")
        MuData({"reference": reference, "bulk": bulk}, axis=1).write(f"{scratch}/both.h5mu")
        # Files this small are mostly padding.
        with tarfile.open(Path(__file__).with_name(f"format_{FORMAT_VERSION}.tar.xz"), "x:xz") as archive:
            archive.add(scratch, ".")


if __name__ == "__main__":
    main()
