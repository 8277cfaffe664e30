"""Time Rectangle from cells to fractions. Run by deconvolution_speed.py, in that package's own environment."""

import sys
import time

import numpy as np
import pandas as pd
from anndata import AnnData
from rectanglepy import rectangle

if __name__ == "__main__":
    data = np.load(sys.argv[1])
    cells = AnnData(data["counts"], obs={"cell_type": data["labels"]}, var=pd.DataFrame(index=data["genes"]))
    bulk = pd.DataFrame(data["bulk"], columns=data["bulk_genes"]).rename(index=str)
    start = time.perf_counter()
    rectangle(cells, bulk)
    print(time.perf_counter() - start)
