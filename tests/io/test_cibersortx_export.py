import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scsig


@pytest.fixture
def samples():
    obs = pd.DataFrame({"cell_type": ["t_CD4_memory", "t_CD4", "CD14+ T/NK", "t_CD4"]}, list("abcd"))
    counts = np.array([[1, 200, 3], [4, 500, np.nan], [7, 800, 9], [10, 1100.25, 12]])
    return AnnData(counts, obs=obs, var=pd.DataFrame(index=["CD4", "ACTB", "GNLY"]), layers={"adjusted": 2 * counts})


def read(path, **options):
    return pd.read_csv(path, sep="\t", index_col=0, **options)


def test_reference_and_classes(samples, contain, tmp_path):
    data, where = contain(samples)
    with pytest.warns(UserWarning, match="1 genes with missing values"):
        scsig.io.write_cibersortx_reference(data, tmp_path / "reference", tmp_path / "classes", **where)
    assert (tmp_path / "classes").read_text() == "CD14+ T/NK\t1\t2\t2\t2\nt_CD4\t2\t1\t1\t2\nt_CD4_memory\t2\t2\t2\t1\n"
    reference = read(tmp_path / "reference")
    assert list(reference.columns) == ["CD14+ T/NK.1", "t_CD4.1", "t_CD4.2", "t_CD4_memory.1"]
    assert reference.T.to_dict("list") == {"CD4": [14, 8, 20, 2], "ACTB": [1600, 1000, 2200.5, 400]}


@pytest.mark.parametrize("second", ["reference", "inner/../reference", "absent/classes"])
def test_nothing_is_written_unless_both_files_can_be(samples, tmp_path, second):
    (tmp_path / "inner").mkdir()
    with pytest.raises((ValueError, FileNotFoundError), match=r"overwrite the other|existing folder"):
        scsig.io.write_cibersortx_reference(samples, tmp_path / "reference", tmp_path / second)
    assert not (tmp_path / "reference").exists()


def test_adjusted_values_are_not_written_under_new_labels(tmp_path):
    samples = scsig.datasets.catalogue(n_samples=18, n_studies=3, n_genes=150, n_types=3, missing=0)
    scsig.tl.fit_multilevel(samples)
    scsig.tl.adjust(samples)
    samples.obs["cell_type"] = np.roll(samples.obs["cell_type"], 1)
    paths = tmp_path / "reference", tmp_path / "classes"
    with pytest.raises(ValueError, match=r"labels in obs\['cell_type'\] have changed"):
        scsig.io.write_cibersortx_reference(samples, *paths)
    scsig.tl.fit_multilevel(samples)
    with pytest.raises((ValueError, KeyError), match=r"tl\.adjust"):
        scsig.io.write_cibersortx_reference(samples, *paths)
    assert not list(tmp_path.iterdir())


def test_real_files_come_back_the_same(data_dir, tmp_path):
    signature, mixture = (
        read(data_dir / "expected/cibersortx_signature.tsv"),
        read(data_dir / "files/cibersortx_mixture.txt"),
    )
    scsig.io.write_cibersortx_signature(signature, tmp_path / "signature")
    scsig.io.write_cibersortx_mixture(AnnData(mixture.T), tmp_path / "mixture")
    pd.testing.assert_frame_equal(read(tmp_path / "signature"), signature)
    pd.testing.assert_frame_equal(read(tmp_path / "mixture"), mixture)


def test_small_counts_are_not_taken_for_logs(samples, tmp_path):
    with pytest.warns(UserWarning, match="multiplied by 100"):
        scsig.io.write_cibersortx_mixture(samples[:, ["CD4"]], tmp_path / "mixture")
    assert read(tmp_path / "mixture").loc["CD4"].tolist() == [100, 400, 700, 1000]


@pytest.mark.parametrize("label", ["=1+1", " +1", "-1", "@SUM(A1)", "a\tb", "a\nb", '"=1"', "a,=1", " "])
@pytest.mark.parametrize("place", ["cell_type", "gene", "sample"])
def test_labels_that_would_not_stay_text_are_refused(samples, tmp_path, label, place):
    samples = samples[:, :2].copy()
    if place == "cell_type":
        samples.obs.loc["a", "cell_type"] = label
    elif place == "gene":
        samples.var_names = [label if label.strip() else "=", "ACTB"]
    else:
        samples.obs_names = [label, *"bcd"]
    write = scsig.io.write_cibersortx_mixture if place == "sample" else scsig.io.write_cibersortx_reference
    with pytest.raises(ValueError, match="would not stay text"):
        write(samples, *[tmp_path / "first", tmp_path / "second"][: 1 if place == "sample" else 2])
    assert not list(tmp_path.iterdir())


def test_bad_values_are_refused(samples, tmp_path):
    with pytest.raises(KeyError, match=r"tl\.adjust"):
        scsig.io.write_cibersortx_reference(AnnData(samples.X, obs=samples.obs), tmp_path / "a", tmp_path / "b")
    with pytest.raises(ValueError, match="log-normalised"):
        scsig.io.write_cibersortx_signature(np.log1p(samples.to_df().T), tmp_path / "a")
