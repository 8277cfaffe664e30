"""Print how long the fractions of each pair of the bed take. It runs on scsig 0.1.0 too, which lacks some calls."""

import json
from functools import cache, partial

from _common import DATA, real, seconds

import scsig

IS_FIRST_RELEASE = not hasattr(scsig.pp, "reference_from_profiles")


@cache
def fitted(name):
    samples = real(f"bed/references/{name}")
    if samples.uns.get("unit", "").startswith("mean profiles") and not IS_FIRST_RELEASE:
        return scsig.pp.reference_from_profiles(samples)
    return scsig.tl.fit_multilevel(samples, copy=True)


rows = []
for pair in json.loads((DATA / "bed" / "bed.json").read_text()):
    options = {
        name: value for name, value in pair.get("options", {}).items() if name != "malignant" or not IS_FIRST_RELEASE
    }
    call = partial(
        scsig.tl.blade, real(f"bed/cohorts/{pair['cohort']}"), fitted(pair["reference"]), purify=False, **options
    )
    rows.append({"family": pair["family"], "cohort": pair["cohort"], "seconds": seconds(call)})
print(json.dumps(rows))
