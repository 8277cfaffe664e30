"""The main constants of the deconvolution model. Those of one step, such as detection, stand in its own file.

Variances are of natural logarithms. The values were chosen together, on the real cohorts and the mixtures of
docs/benchmarks/deconvolution.md, and are the same for every tissue.
"""

# How a cohort differs from its reference
# Degrees of freedom of the Student-t distributions of a cohort's shifts: some markers fail in every cohort.
TAIL_FREEDOM = 4.0
# The share of the mismatch that falls on single types. The rest moves a gene in all types, as its length does.
TYPE_SHARE_OF_MISMATCH = 0.3
# The prior SD of the slope with which a gene's shift follows its log abundance.
TREND_SD = 0.3
# The mismatch at which a cohort half agrees with its reference. Single cells and bulk typically differ by 0.5 to 1.
HALF_AGREEMENT = 0.3

# How much a gene counts
# The genes of one programme are off together, so without agreement a best marker counts as one over this.
MARKERS_PER_OBSERVATION = 8.0
# The rank, among the genes that separate two types, at which a gene counts half as much as the first.
HALF_WEIGHT_RANK = 35.0
# The log contrast between two types below which a gene counts less, in proportion.
FULL_WEIGHT_CONTRAST = 1.5
# All expressed genes together count as much as the markers of this many types. They give each sample's total.
BACKGROUND_WEIGHT = 4.0

# How samples differ within a cohort
# Degrees of freedom of the Student-t distribution of a sample's residuals.
SAMPLE_TAIL_FREEDOM = 8.0
# Technical and donor variance that all types of a sample share, in a cohort that does not agree with its reference.
SHARED_VARIANCE = 0.04
# The share of the reference's variance between samples that is a type's own. The rest is common to a donor's types.
OWN_SHARE_OF_VARIANCE = 0.5
# Genes' variances are learnt from the same samples, which overstates what they tell by this share. Without agreement,
# their weights already allow for more.
OVERCONFIDENCE = 0.6
# The Dirichlet concentration of the prior on the cohort's mean composition.
CONCENTRATION = 0.08

# The open component: tumour, or content that the reference lacks
# Its variance around the reference's median type, for a gene in which the types do not differ.
OPEN_LEAST_VARIANCE = 0.3
# How many SDs it lies below that median: a new type lacks most of the genes that set the known ones apart.
OPEN_SHIFT = 0.5
# The share of its variance that lies between patients, and the weight of the reference's own tumour in its mean.
OPEN_PATIENT_SHARE = 0.5
TUMOUR_RESEMBLANCE = 0.5
# The evidence, in nats, that it takes to believe in it, and the share of RNA at which half of that is due.
OPEN_COST = 12.0
OPEN_HALF_COST_SHARE = 0.008
# Its profile is also learnt from how genes follow its amount: a tumour's from this share of the cohort's RNA upwards,
# and that of unexplained content if its log amount has at least this SD between samples.
CLEAR_TUMOUR_SHARE = 0.3
CLEAR_VARIATION = 0.38

# The error of the centre. These constants move the intervals alone.
# The genes' weights allow for errors that are shared. This much of the Laplace variance is independent scatter.
CENTRE_SCATTER_SHARE = 0.3
# The share of the mismatch by which all markers of a type are off together, and the same variance for the open group.
MARKER_BIAS_SHARE = 0.09
OPEN_BIAS_VARIANCE = 0.7
# The SD of a type's share of RNA that may hide among the others, for each unit of the mismatch's SD.
HIDDEN_SHARE_SD = 0.04

# Profiles
# Across studies, this many samples count as one in what a gene's slope against the amounts says of who makes it.
SAMPLES_PER_SLOPE = 30.0
