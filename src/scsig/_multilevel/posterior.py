"""Posterior summaries of genes, given the hyperparameters."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import ndtr, ndtri

from .._arrays import Bools, Floats, Ints
from .contrasts import unseen_variance
from .design import Design
from .inference import Inference, MultistudyInference, average, infer
from .priors import Hyperparameters
from .sites import pass_through

QUANTILES = np.array([0.1, 0.5, 0.9])
_NEWTON_STEPS = 3


@dataclass(frozen=True)
class Posterior:
    """Arrays with genes on the first axis. All are NaN where the type or unit has no measurement of the gene."""

    mean: Floats  # genes × types, of α
    sd: Floats
    conditional_sd: Floats  # if the shared study effects were known, see `contrasts`
    link_sd: Floats
    study_sd: Floats  # of the whole effect of one of the type's studies
    overdispersion: Floats  # exp of the average E[φ] over the type's studies
    study_log_bayes_factor: Floats  # of the prior of ρ against ρ = 0; NaN without two studies
    quantiles: Floats  # genes × types × QUANTILES, of log abundance in a sample of a new study
    study_effect: Floats  # genes × units, E[η - α]
    converged: Bools  # per gene
    sampler_diagnostics: Floats  # genes × types × (R-hat, effective sample size, share divergent); empty without NUTS

    @property
    def study_share(self) -> Floats:
        """Return the share of the variance of log expression that lies between studies, counting noise aside."""
        between = np.where(np.isnan(self.study_log_bayes_factor), np.nan, self.study_sd**2)
        return between / (between + sample_variance(self.overdispersion))

    def among(self, genes: slice | Ints, n_genes: int) -> "Posterior":
        """Spread the rows to the positions ``genes`` of a longer posterior that is NaN elsewhere."""
        parts = (getattr(self, field.name) for field in fields(self))
        longer = Posterior(*(np.full((n_genes, *part.shape[1:]), np.nan, dtype=part.dtype) for part in parts))
        longer.put(genes, self)
        return longer

    def put(self, genes: slice | Ints, part: "Posterior") -> None:
        """Overwrite the rows ``genes``."""
        for field in fields(self):
            getattr(self, field.name)[genes] = getattr(part, field.name)

    def pick(self, rows: Ints) -> "Posterior":
        """Take, from the fit of one study, the genes × types ``rows``: each type from a row of its own."""
        types = np.arange(rows.shape[1])
        parts = (getattr(self, field.name) for field in fields(self))
        return Posterior(*(part[rows, types] if part.shape[1:2] == types.shape else part[rows[:, 0]] for part in parts))

    @classmethod
    def unmeasured(cls, n_genes: int, design: Design) -> "Posterior":
        """Allocate the posterior of genes of which nothing is known yet."""
        return cls(  # type: ignore[misc]
            *np.full((7, n_genes, design.n_types), np.nan),
            quantiles=np.full((n_genes, design.n_types, len(QUANTILES)), np.nan),
            study_effect=np.full((n_genes, design.n_units), np.nan, dtype=np.float32),
            converged=np.ones(n_genes, dtype=bool),
            sampler_diagnostics=np.empty((n_genes, design.n_types, 0)),
        )


def sample_variance(overdispersion: Floats) -> Floats:
    """Return the variance of log abundance between samples of one study: that of a log-normal as overdispersed."""
    return np.log1p(overdispersion)


def fit_block(counts: Floats, design: Design, prior: Hyperparameters, burst: Floats | None = None) -> Posterior:
    """Fit samples × genes ``counts``."""
    inference = infer(design.arrange(counts), design, prior, None if burst is None else design.arrange(burst))
    with np.errstate(divide="ignore", invalid="ignore"):  # Types without a measurement come out as NaN.
        if isinstance(inference, MultistudyInference):
            return _summarise_studies(inference, design, prior)
        return _summarise_one_study(inference, design, prior)


def with_typical_study(mean: Floats, variance: Floats, overdispersion: Floats, prior: Hyperparameters) -> Posterior:
    """Complete the posterior of a fit to one study, whose own effect is unknown and of typical size."""
    study_variance = prior.typical_study_sd**2
    sd = np.sqrt(variance + study_variance)
    zero = 0 * mean
    return Posterior(
        mean=mean,
        sd=sd,
        conditional_sd=np.sqrt(variance),
        link_sd=zero,
        study_sd=zero + prior.typical_study_sd,
        overdispersion=overdispersion,
        study_log_bayes_factor=zero + np.nan,
        quantiles=mean[..., None]
        + np.sqrt(sd**2 + study_variance + sample_variance(overdispersion))[..., None] * ndtri(QUANTILES),
        study_effect=zero,
        converged=np.ones(len(mean), dtype=bool),
        sampler_diagnostics=np.empty((*mean.shape, 0)),
    )


def _summarise_one_study(inference: Inference, design: Design, prior: Hyperparameters) -> Posterior:
    table = inference.table
    offset = inference.expect(table.offset)
    mean = np.where(table.n_samples > 0, table.centre + offset, np.nan)
    variance = inference.expect(table.offset**2) - offset**2
    return with_typical_study(mean, variance, _overdispersion(inference, mean, design, prior), prior)


def _summarise_studies(inference: MultistudyInference, design: Design, prior: Hyperparameters) -> Posterior:
    sites, beliefs, shared = inference.sites, inference.beliefs, inference.shared
    measured = inference.table.n_samples > 0
    n_studies = design.sum_by_type(measured.astype(int))
    weight = np.where(n_studies[..., None] > 0, beliefs.weight, np.nan)

    means, variances = _given_shared_effects(inference, n_studies, design)
    variances += single_study_variance(n_studies, prior)[..., None]
    mean = average(weight, means)
    variance = average(weight, variances + (means - mean[..., None]) ** 2)
    of_studies = study_variance(beliefs.study_sd, shared.squared_sd[:, None, None], n_studies, prior)

    abundance = np.where(measured, average(weight[:, design.unit_type], _in_each_study(inference, design)), np.nan)
    overdispersion = _overdispersion(inference, abundance, design, prior)
    stray = sites.stray_variance[:, design.type_start[:-1]]
    predictive = variances + of_studies + (beliefs.shared_variance + stray + sample_variance(overdispersion))[..., None]
    return Posterior(
        mean=mean,
        sd=np.sqrt(variance + beliefs.shared_variance),
        conditional_sd=np.sqrt(variance - unseen_variance(design, prior)),
        link_sd=np.sqrt(beliefs.link_variance + 0 * mean),
        study_sd=average(weight, np.sqrt(of_studies)),
        overdispersion=overdispersion,
        study_log_bayes_factor=np.where(n_studies > 1, beliefs.log_marginal - beliefs.log_evidence[..., 0], np.nan),
        quantiles=mixture_quantiles(weight[..., 1:], means[..., 1:], predictive[..., 1:]),
        study_effect=abundance - mean[:, design.unit_type],
        converged=inference.converged,
        sampler_diagnostics=np.empty((*mean.shape, 0)),
    )


def _own_variance(inference: MultistudyInference, design: Design) -> Floats:
    """Return the variance of e + z, as genes × units × points of ρ."""
    sites, study_sd = inference.sites, inference.beliefs.study_sd[:, design.unit_type]
    return sites.own_share[..., None] * study_sd**2 + sites.stray_variance[..., None]


def _in_each_study(inference: MultistudyInference, design: Design) -> Floats:
    """Return the mean of η, as genes × units × points of ρ.

    It starts from the type's mean and not from the unit's cavity, which can be far off in a gene that has not settled.
    """
    sites = inference.sites
    expected = inference.beliefs.abundance[:, design.unit_type] + sites.shared_mean[..., None]
    noise = _own_variance(inference, design) + sites.shared_variance[..., None]
    return expected + noise * pass_through(sites.precision, sites.shift, expected, noise)[1]


def _given_shared_effects(inference: MultistudyInference, n_studies: Ints, design: Design) -> tuple[Floats, Floats]:
    """Return the mean of α, and the variance that it would have if u were known, as genes × types × points of ρ.

    A type's average stray counts are part of what it shows, so they are added to α here.
    """
    sites, beliefs = inference.sites, inference.beliefs
    of_average = (sites.stray_variance[:, design.type_start[:-1]] / n_studies)[..., None]
    own = _own_variance(inference, design)
    from_counts = 1 / design.sum_by_type(sites.precision / (1 + sites.precision * own)) - of_average
    from_prior = beliefs.prior_precision / (1 + beliefs.prior_precision * of_average)
    pull = beliefs.prior_precision * beliefs.abundance - beliefs.prior_shift
    return beliefs.abundance - beliefs.seen[..., None] + of_average * pull, 1 / (1 / from_counts + from_prior)


def study_offset(posterior: Posterior, design: Design) -> Floats:
    """Return, for genes × types, the median over the linked types of the average effect of their studies."""
    offset = np.zeros(posterior.mean.shape)
    if design.n_studies == 1:
        return offset
    say = ~np.isnan(posterior.study_effect) / design.study_scale[design.unit_study].astype(np.float32)
    total_say = design.sum_by_type(say)
    seen = design.sum_by_type(say * np.nan_to_num(posterior.study_effect)) / np.where(total_say > 0, total_say, np.nan)
    for linked in (design.type_set == number for number in np.unique(design.type_set)):
        offset[:, linked] = np.ma.median(np.ma.masked_invalid(seen[:, linked]), axis=1).filled(0)[:, None]
    return offset


def placed_share(posterior: Posterior, counts: Floats, design: Design) -> Floats:
    """Return the share of each type's counts that its estimates add up to. ``counts`` is samples × genes.

    The estimates are means of logarithms, which lie below the logarithm of the mean where they are unsure. Those of
    three cells add up to about half of the cells' RNA. The rest is in rare genes, and the cells cannot tell in which.
    """
    placed, found = np.ones((2, design.n_types))
    for unit, cell_type in enumerate(design.unit_type):
        own = slice(*design.unit_start[unit : unit + 2])
        abundance = np.exp(posterior.mean[:, cell_type] + posterior.study_effect[:, unit])
        values = counts[design.samples[own]]
        is_fitted = np.isfinite(values) & np.isfinite(abundance)
        placed[cell_type] += design.size_factor[own] @ is_fitted @ np.nan_to_num(abundance)
        found[cell_type] += values.sum(where=is_fitted, dtype=float)
    return placed / found


def single_study_variance(n_studies: Ints, prior: Hyperparameters) -> Floats:
    """Return the variance to add to α where a single study measured a type, and so hides its own effect in η."""
    return prior.typical_own_variance * (n_studies == 1)


def study_variance(study_sd: Floats, shared_variance: Floats, n_studies: Ints, prior: Hyperparameters) -> Floats:
    """Return the variance of a study's whole effect on types, at the values of ρ along the last axis."""
    own = (1 - prior.study_correlation) * study_sd**2
    return shared_variance + np.where(n_studies[..., None] > 1, own, prior.typical_own_variance)


def _overdispersion(inference: Inference, abundance: Floats, design: Design, prior: Hyperparameters) -> Floats:
    intercept = prior.overdispersion_intercept + design.type_dispersion[design.unit_type]
    trend = intercept + prior.overdispersion_slope * abundance
    log_overdispersion = trend + inference.expect(inference.table.excess)
    n_studies = design.sum_by_type((inference.table.n_samples > 0).astype(int))
    return np.exp(design.sum_by_type(np.nan_to_num(log_overdispersion)) / n_studies)


def mixture_quantiles(weight: Floats, means: Floats, variances: Floats) -> Floats:
    """Solve for the `QUANTILES` of mixtures of normals along the last axis by Newton's method."""
    centre = average(weight, means)[..., None]
    spread = np.sqrt(average(weight, variances + (means - centre) ** 2))[..., None]
    quantiles = centre + 0.9 * spread * ndtri(QUANTILES)  # Heavy tails draw these quantiles in.
    weight, means, sds = (part[..., None, :] for part in (weight, means, np.sqrt(variances)))
    for _ in range(_NEWTON_STEPS):
        z = (quantiles[..., None] - means) / sds
        density = average(weight / sds, np.exp(-0.5 * z * z)) / np.sqrt(2 * np.pi)
        quantiles -= np.clip((average(weight, ndtr(z)) - QUANTILES) / density, -0.3 * spread, 0.3 * spread)
    return quantiles
