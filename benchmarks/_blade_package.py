"""Time fits of the published BLADE package. Run by variational_speed.py, in that package's own environment."""

import json
import sys
import time

import numpy as np
from Deconvolution import BLADE


def fit(log_mean, log_sd, bulk, setting):
    """CPU seconds of one optimisation, without the SVR start, and its fractions."""
    optimize, times = BLADE.Optimize, []

    def timed(*arguments, **options):
        start = time.process_time()
        result = optimize(*arguments, **options)
        times.append(time.process_time() - start)
        return result

    BLADE.Optimize = timed
    grid = dict(zip(["Alphas", "Alpha0s", "Kappa0s", "SYs"], ([value] for value in setting), strict=True))
    # The package takes log(y + 1).
    final = BLADE.Framework(log_mean, log_sd, bulk.T - 1, **grid, Nrep=1, Nrepfinal=1, Njob=1)[0]
    BLADE.Optimize = optimize
    return {"seconds": times[0], "fractions": (final.Beta / final.Beta.sum(axis=1, keepdims=True)).tolist()}


if __name__ == "__main__":
    data = np.load(sys.argv[1])
    log_mean, log_sd, bulk = data["log_mean"], data["log_sd"], data["bulk"]
    fit(log_mean[:10, :3].copy(), log_sd[:10, :3].copy(), bulk[:3, :10].copy(), data["settings"][0])  # Compiles.
    with open(sys.argv[2], "w") as file:
        json.dump([fit(log_mean, log_sd, bulk, setting) for setting in data["settings"]], file)
