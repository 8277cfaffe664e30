"""The constants of the annotation model, but for a few that shape one sign in `unknown`, `markers` or `confidence`.

One set serves all tissues. It was chosen on the data of the annotation benchmark. `benchmarks/annotation_constants.py`
refits the weights, and measures what choosing without the scored data would cost.
"""

# Genes and states.
N_INFORMATIVE_GENES = 500  # that differ most between the reference's types
N_DEFINING_GENES = 12  # of each type: those that it has most of, against the lower quartile of the types
N_VARIABLE_GENES = 500  # that vary most among the cells
N_COMPONENTS = 20
CELLS_IN_A_STATE, MOST_STATES = 25, 80
READS_IN_A_STATE = 3500  # At least, in the variable genes. Among shallower cells k-means would cluster the noise.
DEEPEST = 3000.0  # Counts. Deeper cells are scaled down: what limits their evidence is no longer counting noise.

# How a new study departs from the reference. Variances are of log expression.
BACKGROUND = 0.04  # Counts in a cell below which values are not told apart.
SHALLOW_BACKGROUND = 0.05  # Its limit when states are matched to types, as a share of the mean count of a scored gene.
SHIFT_VARIANCE = 0.7  # Of the platform's effect on a gene, which all types share.
TYPE_VARIANCE = 0.5  # Of the study's effect on a gene in one type.
DEGREES_OF_FREEDOM = 8.0  # Of that effect's Student-t distribution.
TRUSTED_DIFFERENCE = 1.4  # The log ratio between types at which a gene gets half of the full weight.
REFERENCE_CELLS = 10.0  # A type with this many of the new cells gets half a vote on how its profile is adapted.
LEAST_FREQUENCY = 0.02  # Added to each type's share of the cells, so that a rare type can still win.

# Types are typically at their median distance, or this. Siblings alone, or on a few genes, must not seem far apart.
LEAST_TYPICAL_DISTANCE = 250.0
# Two types at this share of the typical distance have 37% of a change in expression in common, and nearer ones more.
SHARED_CHANGE = 0.08
NARROW = 0.25  # The breadth at which a query counts as being of one type by 37%.

# Genes are not independent, so their summed log likelihoods overstate the evidence, and are multiplied by these.
CELL_WEIGHT, STATE_WEIGHT = 0.35, 0.1  # For a cell under a type, and for a state under a type.
PATTERN_WEIGHT = 600.0  # The log likelihood of a state under a type, for each unit of their correlation.
LIKENESS_WEIGHT, LOOSE_LIKENESS_WEIGHT = 0.1, 0.03  # For a cell under a state. The less, the more states are alike.
CAP = 3.0  # On a cell's count of one gene: this times one more than the highest type's expected count.

# Signs of an unknown type.
SLACK = 0.5  # A log ratio that any two studies may show.
SWITCH = 2.5  # The log range over the types from which a gene counts as switched on or off, and not merely tuned.
MOST_CELLS_OF_EVIDENCE = 60.0  # A larger group's mean is no surer, since cells of one sample are not independent.
# A state's evidence of being unknown, as log odds: weights on `unknown.signs_of_unknown`.
UNKNOWN_WEIGHTS = {
    "intercept": -3.89,
    "gap to the core": 0.07,
    "foreign genes": 1.95,
    "novel genes": 2.61,
    "usual misfit": -0.31,
    "size": 2.24,
    "blur": -1.32,
    "burst": -0.17,
    "markers beyond the usual": -0.22,
    "cells": -0.14,
    "lack": 6.84,
    "lack beyond the core's": 5.31,
    "overshoot": 0.36,
    "foreign genes beyond the usual": 1.81,
    "misfit beyond other labels'": 0.21,
    "way to two types": 9.41,
    "lead of the core": -5.0,
    "few types": -2.35,
    "lack, alone": 3.96,
    "lack of the best markers": 3.45,
    "usual lack of the exclusive markers": 1.45,
}
# The log odds that the reference lacks a cell's type: weights on `confidence.signs_of_absence`. In each tuple of
# weights, the first is the intercept.
ABSENCE_WEIGHTS = (5.53, 1.0, 2.08)

# The log odds of a rival type against the label: weights on `Doubts.rivals`, and on `Doubts.conflict`.
CONFIDENCE_WEIGHTS = (-0.5, 0.66, 0.25, -2.2, 10.95, 1.98, 2.89, 0.47)
CONFLICT_WEIGHTS = (-4.12, 9.64, -2.32, -4.12, 3.08)
TRACELESS_RELATIVE = 0.2  # The chance that a query of one type is of a missing relative, with no sign of it.
SMALLEST_LEAD = 15.0  # Added to the typical lead between two types, so that none is sure between look-alikes.
TWIN_DISTANCE = 0.008  # Types that are closer than this share of the typical distance are much like a toss of a coin.
SURE = 0.9  # The confidence at which a parent is precise enough.

# Subtypes that the standards know. How much of a standard's markers a profile shows runs from 0 in a rival to 1 in the
# standard itself. Each pair of values is where a condition starts to hold, and where it holds in full.
N_SUBTYPE_MARKERS = 12  # of one standard against another
FAINTEST_SHARE = 5e-6  # of a profile's counts, below which values are not told apart
IS_A_STANDARD = (0.1, 0.25)  # The label's type shows the markers of some standard.
LABEL_LACKS, REFERENCE_LACKS = (0.3, 0.15), (0.5, 0.35)  # It shows few of the subtype's, and no other type shows many.
CELLS_HOLD = (0.1, 0.25)  # The cells show the subtype's markers.
MARKERS_TRADED = (0.15, 0.35)  # They show that much more of them than the label's type, and less of its own.
MISSING_SUBTYPE = 0.5  # The chance if all hold. A name may cover more than was measured, as "monocyte" for sorted ones.
