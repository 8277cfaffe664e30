"""Every constant of the group comparisons. Log means the natural logarithm."""

import numpy as np

# Which types are tested.
LEAST_SHARE = 0.01  # A type below this mean share of the sample is too rare to test.
LOPSIDED, SPURIOUS_SHARE = 4.0, 0.12  # A type that is this many times scarcer in one group needs this share there.
GREATEST_CORRELATION = 0.97  # Two types whose fractions, or errors, are tied more closely than this are collinear.
MOST_COMPONENTS = 30  # Further types, the rarest, are pooled with the unexplained content.
LEAST_REST = 0.2  # Less of that pool, in both groups, may be changed expression, which must not be explained away.
FRACTION_FLOOR = 0.002  # Added to a fraction before its logarithm is taken.

# Which genes are tested.
LEAST_EXPRESSION = 1e-6  # Of a sample's total, so 1 CPM. It is also added before the logarithm is taken.
LEAST_READS = 5
LEAST_GENES = 50  # Noise, depth and the frequency of changes are learnt across genes.
LEAST_MEASURED = 0.8  # Of the information about the contrast, where a gene has missing values.

# Where only some donors are in both groups, the weaker of the comparisons within and between donors must add this.
LEAST_ADDED_INFORMATION = 0.1

# How much of a gene each type makes: log SDs around the reference's prediction.
PROFILE_SD = 0.6
UNKNOWN_PROFILE_SD = 1.5  # Where the reference has not measured the gene.

# What wrong fractions do.
COMPOSITION_ERROR = 0.05, 0.4  # The least and the most that may be wrong of the change that composition explains.
ONE_WAY = 0.25  # If this share of a type's most specific genes seems to change one way, its amount may be wrong.
MOST_SAMPLES_FOR_PROFILES = 100  # More tell no better how a gene follows the fractions, whose errors then dominate.
SHARE_ERROR = 0.2  # Log SD of a type's share of a gene, however many samples there are.
FOLD_ERROR = 0.12  # Relative error of all of a type's changes, if its share is too high or too low throughout.
SPILL_SD = 0.35  # Log fold change that a type seems to have when a similar type changes.

# Noise.
LEAST_NOISE = 0.01  # Log SD of a gene between samples, even if they are copies.
MOST_FACTORS = 60  # Patterns across samples that many genes share.
BROAD_PVALUE = 0.02  # Below it, groups begin to count as differing along those patterns; at a tenth of it, fully.
MOST_INFLATION = 1.2  # Times the variance without whitening. A wider spread of effects is taken as real change.
NOISE_FREEDOM = 40.0  # No standard error is known better than with this many degrees of freedom.
# One over the degrees of freedom grows by these, each times a measure of the design.
IMBALANCE_COST = 0.25  # A small group's mean keeps the tails of single samples.
SMALL_DESIGN_COST = 0.3  # With a few samples, a programme can differ between the groups and show in no residual.
LARGEST_RESIDUAL = 4.0  # In SDs. Larger ones are cut back, so that one sample cannot make a call.

# The log fold changes that are weighed against each other, and their distribution before the genes have taught it.
_SIZES = np.array([0.1, 0.2, 0.3, 0.41, 0.55, 0.7, 0.9, 1.1, 1.35, 1.65, 2.0, 2.5, 3.2, 4.2, 5.5, 7.0])
FOLDS = np.r_[-_SIZES[::-1], _SIZES]
FOLD_WIDTHS = np.r_[np.gradient(_SIZES)[::-1], np.gradient(_SIZES)]
FOLD_SCALE = 1.5  # Of that distribution, which is Cauchy's. Its long tails leave room for a gene that is switched off.
FOLD_PRIOR_GENES = 20.0  # That distribution weighs as much as this many changed genes.
UNTAUGHT_FOLDS = 0.25  # However many genes there are, this share of a type's changes follows that distribution.
PROGRAMME_DISCOUNT = 0.5  # How much of what the genes teach is set aside where the groups differ broadly.
EXTRA_UNCHANGED = 0.05  # Share of imagined unchanged genes that is added, so that doubt counts against a change.

# The shape of an interaction. A lean is a main effect within the type, as a multiple of half the interaction.
MEAN_FOLD = 1.0  # The size of a usual main effect, or of a usual change within a type.
LEANS = np.array([-2.5, -1, 0, 1, 2.5])
LEAN_PRIOR = np.array([0.1, 0.35, 0.1, 0.35, 0.1])
LEAN_ERROR = 0.25  # Relative SD of the leans that each of those stands for.
OTHER_MAIN_EFFECT = 0.1  # The chance that a gene's main effect has a cause apart from its interaction.
SIDE_EFFECTS = 0.1  # Before the genes have taught it: the share of the bulk's interactions that main effects make.
SIDE_EFFECT_FREEDOM = 3.0  # Such an interaction is predicted with heavy tails, since a second type may change too.
CLEAR_INTERACTION = 3.0  # In SDs. Genes beyond it teach how common each shape is.

GREATEST_ERROR = 1 / 3  # A gene in a type that is more likely to be false is doubtful.
SURE = 0.8  # The probability from which a gene is labelled with a type.

# A change in several types.
UNCHANGED_ODDS = 10.0  # Against a change in a type whose own estimate is zero.
LEAST_RELATIVE_EXPRESSION = 0.2  # A type below this share of the bulk's expression, per unit of RNA, takes no part.
