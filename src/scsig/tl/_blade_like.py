"""Store what a cohort taught, and read it back to fit new samples under it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from anndata import AnnData

from .._arrays import Floats
from .._data import deconvolved, keys, storage
from .._data.genes import GeneIndex, plain_names
from .._data.messages import listing
from .._data.source import Data, Source
from .._deconvolution.centre import Centre
from .._deconvolution.composition import Composition
from .._deconvolution.engine import Lesson
from .._deconvolution.likelihood import Mixture
from .._deconvolution.posterior import AmountPrior, Learnt
from .._deconvolution.rna_content import Content
from .._reference.reference import Reference
from ._blade_inputs import Malignant, components_of

Part = TypeVar("Part", Mixture, AmountPrior, Centre, Content)

LESSON = "lesson"  # The entry of the result's record.
_LEAST_SHARED_WEIGHT = 0.5


def lesson_record(lesson: Lesson, composition: Composition, genes: pd.Index) -> dict[str, Any]:
    """Lay out a lesson for ``uns``, under the names of the bulk's ``genes``."""
    learnt = lesson.learnt
    parts = {"mixture": learnt.mixture, "prior": learnt.prior, "level": lesson.centre, "content": composition.content}
    return {name: dict(vars(part)) for name, part in parts.items()} | {
        "genes": plain_names(genes[lesson.columns]).to_numpy(dtype=object),
        "weights": learnt.weights,
        "level_covariance": learnt.centre_covariance,
        "rna_per_unit": composition.rna_per_unit,
    }


@dataclass(frozen=True)
class Earlier:
    """A deconvolved cohort that new samples are to be fitted like."""

    source: Source
    key: str
    record: Mapping[str, Any]

    @classmethod
    def read(cls, like: Data, modality: str | None, key_added: str, reference: Reference) -> "Earlier":
        """Find the result in ``like``, under ``key_added`` or else the default key, and check its reference."""
        source = Source(like, None if isinstance(like, AnnData) else modality)
        key = key_added if key_added in source.adata.uns else keys.BLADE
        record = deconvolved.read_record(source, key)
        if LESSON not in record:
            raise ValueError(
                "`like` does not hold what its cohort taught. Deconvolve it with the default method of this scsig."
            )
        if record["reference"]["fit_id"] != reference.fit_id:
            raise ValueError("`like` was deconvolved with another reference. Pass the same one.")
        return cls(source, key, record)

    def malignant(self, given: Malignant, reference: Reference) -> Malignant:
        """Return the ``malignant`` that the cohort was deconvolved with. Refuse another that was ``given``."""
        names = [str(name) for name in self.record["malignant"]]
        types, components = components_of(reference, given)
        if given is not None and list(types[components.is_open[components.is_type]]) != names:
            raise ValueError(f"In `like`, the malignant types are {listing(names)}. Leave `malignant` out.")
        return True if names == [deconvolved.MALIGNANT] else names

    @property
    def missing_types(self) -> list[str]:
        """The standard types that stood in for what the reference lacks."""
        return [str(name) for name in self.record.get("missing_types", [])]

    @property
    def content(self) -> Content:
        """RNA per cell, as it was used."""
        return self._part(Content, "content")

    def lesson(self, genes: pd.Index, n_samples: int) -> Lesson:
        """Return the lesson on those of its genes that are among the new samples' ``genes``."""
        stored = self.record[LESSON]
        columns = GeneIndex(genes).find(pd.Index(stored["genes"]))
        found, weights = np.flatnonzero(columns >= 0), stored["weights"]
        if weights[found].sum() < _LEAST_SHARED_WEIGHT * weights.sum():
            raise ValueError(
                f"The new samples have only {len(found):,} of the {len(columns):,} genes that the fractions of `like` "
                "rest on. Both need the same kind of gene identifier, and should come from the same pipeline."
            )
        mixture = self._part(Mixture, "mixture").of_genes(found)
        learnt = Learnt(mixture, weights[found], self._part(AmountPrior, "prior"), stored["level_covariance"])
        centre, everyone = self._part(Centre, "level"), np.arange(n_samples)
        return Lesson(learnt, columns[found], centre, stored["rna_per_unit"], everyone, everyone < 0, converged=True)

    def cohort_profiles(self, genes: pd.Index) -> Floats:
        """Return the table of `CohortProfiles` for the new samples' ``genes``, NaN where it has none."""
        table = np.full((len(genes), len(self.record[LESSON]["rna_per_unit"]) + 1), np.nan, np.float32)
        if (name := keys.slot(self.key, deconvolved.COHORT_MODEL)) in self.source.adata.varm:
            rows = GeneIndex(self.source.adata.var_names).find(genes)
            table[rows >= 0] = np.asarray(storage.loaded(self.source.adata.varm[name]))[rows[rows >= 0]]
        return table

    def _part(self, kind: type[Part], name: str) -> Part:
        stored = self.record[LESSON][name]
        # Files give numbers back as numpy scalars, which would turn single-precision arrays into double.
        values = (stored[field.name] for field in fields(kind))
        return kind(*(value.item() if isinstance(value, np.generic) else value for value in values))
