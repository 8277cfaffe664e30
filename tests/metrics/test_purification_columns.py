import numpy as np
import pandas as pd

from scsig.metrics import score_purification


def test_a_correct_mean_profile_scores_fully_as_a_group_and_less_in_each_sample():
    """Half the genes are doubled in one sample and half in the other, so the samples' mean is the base profile."""
    base = np.repeat(np.geomspace(100, 300, 50), 2)
    truth = pd.DataFrame([base * np.tile([2, 1], 50), base * np.tile([1, 2], 50)])
    scores = score_purification(pd.DataFrame([base, base]), truth).loc["purified"]
    spread, doubling = np.log(base).std(), np.log(2) / 2
    expected = {"r_group": 1, "r_across_genes": spread / np.hypot(spread, doubling), "log_rmse": doubling}
    np.testing.assert_allclose(scores[list(expected)], list(expected.values()), atol=0.01)
