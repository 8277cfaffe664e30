"""The constants of the deconvolution model.

Variances are of natural logarithms. The values were chosen together, on the real cohorts and the mixtures of
docs/benchmarks/deconvolution.md, and are the same for every tissue. Limits that only bound the work, and the checks of
the input, stand in the files that use them.
"""

# The objective: how a cohort differs from its reference
# Degrees of freedom of the Student-t distributions of a cohort's shifts: some markers fail in every cohort.
TAIL_FREEDOM = 4.0
# Unknown cells can add to a known type's marker, and cannot take from it. So upward shifts get more variance and
# downward ones less, by the factor 1 + this × the open components' share.
UPWARD_SKEW = 1.3
# The share of the mismatch that falls on single types. The rest moves a gene in all types, as its length does.
TYPE_SHARE_OF_MISMATCH = 0.3
# The prior SD of the slope with which a gene's shift follows its log abundance.
TREND_SD = 0.3
# The mismatch at which a cohort half agrees with its reference. Single cells and bulk typically differ by 0.5 to 1.
HALF_AGREEMENT = 0.36

# The objective: how much a gene counts
# The genes of one programme are off together, so without agreement a best marker counts as one over this.
MARKERS_PER_OBSERVATION = 9.0
# The rank, among the genes that separate two types, at which a gene counts half as much as the first.
HALF_WEIGHT_RANK = 18.0
# The log contrast between two types below which a gene counts less, in proportion.
FULL_WEIGHT_CONTRAST = 1.5
# All expressed genes together count as much as the markers of this many types. They give each sample's total.
BACKGROUND_WEIGHT = 3.5

# The objective: how samples differ within a cohort
# Degrees of freedom of the Student-t distribution of a sample's residuals, away from an exact reference.
SAMPLE_TAIL_FREEDOM = 7.0
# Technical and donor variance that all types of a sample share, in a cohort that does not agree with its reference.
SHARED_VARIANCE = 0.04
# The share of the reference's variance between samples that is a type's own. The rest is common to a donor's types.
OWN_SHARE_OF_VARIANCE = 0.7
# The samples set the prior that each is then fitted under. It gets this many times their variance.
AMOUNT_PRIOR_WIDENING = 3.0
# The Dirichlet concentration of the prior on a cohort's mean composition, over the square root of its size.
CONCENTRATION = 0.08
# That of the prior on plentiful open content against the rest, as a multiple of it.
OPEN_CONCENTRATION_RATIO = 3.0

# The objective: the open component, which is the tumour or whatever else the reference lacks
# Its variance around the reference's median type, for a gene in which the types do not differ.
OPEN_LEAST_VARIANCE = 0.3
# How many SDs it lies below that median: a new type lacks most of the genes that set the known ones apart.
OPEN_SHIFT = 0.8
# The share of its variance that lies between patients, and the weight of the reference's own tumour in its mean.
OPEN_PATIENT_SHARE = 0.5
TUMOUR_RESEMBLANCE = 0.5
# The weight of a gene's rise and fall across samples in the open profile, for each unit of agreement.
SLOPE_WEIGHT = 1.5
# The share of a sample's RNA that the markers of all its types leave unaccounted for after a change of platform.
LOST_TO_PLATFORM = 0.5

# Whether the open component is there
# A mismatch that is added when asking what a change of platform could fake, so that no reference counts as exact.
LEAST_MISMATCH = 0.15
# A platform that shifts genes by their abundance shifts markers too: by this many times the trend, on the log scale.
MARKER_SHIFT_PER_TREND = 2.0
# With a reference of blood cells, a cohort of this many samples needs half the signs that a large one does.
SAMPLES_FOR_HALF_THE_SIGNS = 4.0
# The typical spread between samples, on the log scale, that is convincing by itself: in the known types' share...
CLEAR_DISPLACEMENT = 0.2
# ...and in the pattern that its own markers share, times their correlation: the best of them, or a chosen part.
CLEAR_MARKER_VARIATION, CLEAR_CHOSEN_VARIATION = 0.17, 0.6
# The sums of the squared signs between which it comes to count as plentiful. From 1 upwards, it is there.
SCARCE, PLENTIFUL = 0.85, 1.85
# How many times that sum counts towards plenty where the user says that the samples are tumours.
PLENTY_IN_TUMOURS = 1.6
# The stromal cells' share of RNA from which samples are of solid tissue, and tumours if the user says so.
SOLID_TISSUE = 0.04
# In a cohort with less open content than the first share, a sample has its own if it shows the second share more.
LITTLE_OPEN, OWN_OPEN = 0.25, 0.15

# Whether the reference describes the samples at all
# The share of its types' markers that must be expressed, if the types make up next to none or all of the samples...
EXPRESSED_MARKERS = 0.5, 0.64
# ...and how much more if the bulk's table leaves out nearly all of them.
WEIGHT_OF_LEFT_OUT = 0.35
# A marker counts as expressed, and lymphocytes as there, from this share of what the fit expects.
LEAST_OF_EXPECTED = 0.3
# The lymphocytes' share of RNA that shows them in mostly unexplained samples, and in any samples.
TRACE_OF_LYMPHOCYTES, CLEAR_LYMPHOCYTES = 0.0007, 0.01

# Whether a standard type is missing from the reference
# The correlation with a standard at which a type is the same or a close relative, and at which it is still taken for
# its nearest standard, as a cultured or stimulated one must be.
RELATED, RECOGNISABLE = 0.5, 0.3
# How many times the reference's own cells a gene must exceed to be a marker of the missing type.
MISSING_MARKER_CONTRAST = 6.0
# The share of RNA from which the type is believed: if its markers also vary together this much, and if they need not.
MISSING_SMALL_SHARE, MISSING_COHERENCE, MISSING_LARGE_SHARE = 0.025, 0.3, 0.1
# The variance that a borrowed profile gains for coming from other studies.
BORROWED_VARIANCE = 0.2

# Markers are chosen for being high, which misleads a fit that trusts every gene. This is their log error in a cohort
# that agrees with its reference, over the square of their own variance, which counts up to the second value.
SELECTION_SHIFT, MOST_SELECTION_DOUBT = 0.6, 1.5

# Intervals. These constants do not move the fractions.
# Genes' variances are learnt from the same samples, which overstates what a gene of full weight tells by this share.
OVERCONFIDENCE = 0.5
# The genes' weights allow for errors that are shared. This much of the centre's variance is independent scatter.
CENTRE_SCATTER_SHARE = 0.15
# The share of the mismatch by which all markers of a type are off together, and the same variance for the open group.
MARKER_BIAS_SHARE = 0.03
OPEN_BIAS_VARIANCE = 0.5
# Markers are chosen for being high, so those of a type of few cells are all too high. This is the variance of that
# error, over the square of the markers' own variance.
SELECTION_BIAS = 0.4
# The SD of a type's share of RNA that may hide among the others, for each unit of the mismatch's SD.
HIDDEN_SHARE_SD = 0.04

# Profiles
# Across studies, this many samples count as one in what a gene's slope against the amounts says of who makes it.
SAMPLES_PER_SLOPE = 30.0
