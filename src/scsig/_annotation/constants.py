"""The constants of the annotation model, but for a few that shape one sign in `unknown`.

One set serves all tissues. It was chosen on the data of the annotation benchmark. `benchmarks/annotation_constants.py`
refits the two tuples of weights, and measures what choosing without the scored data would cost.
"""

# Genes and states.
N_INFORMATIVE_GENES = 500  # that differ most between the reference's types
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
REFERENCE_CELLS, REFERENCE_READS = 10.0, 3.0  # What the reference's profile counts for, against the new cells' mean.
LEAST_FREQUENCY = 0.04  # Added to each type's share of the cells, so that a rare type can still win.

# Genes are not independent, so their summed log likelihoods overstate the evidence, and are multiplied by these.
CELL_WEIGHT, STATE_WEIGHT = 0.35, 0.1
CAP = 3.0  # On a cell's count of one gene: this times one more than the highest type's expected count.

# Signs of an unknown type.
SLACK = 0.5  # A log ratio that any two studies may show.
SWITCH = 2.5  # The log range over the types from which a gene counts as switched on or off, and not merely tuned.
MOST_CELLS_OF_EVIDENCE = 60.0  # A larger group's mean is no surer, since cells of one sample are not independent.
# The log odds of being unknown: an intercept, then a weight for each column of `unknown.Evidence.signs`.
UNKNOWN_WEIGHTS = (-9.86, 36.78, -10.67, 7.25, 1.69, 1.36, 2.01, -0.95, 3.06)
# Those odds favour caution, since a missed type costs more than a false alarm. Their value from 0 to 1 is the
# evidence, and this power of it is the chance that the cells really are unknown.
UNKNOWN_POWER = 4

# The odds of a rival type against the label, see `calls.Calibration`.
CONFIDENCE_WEIGHTS = (0.21, 1.84)  # The scale of the margin, and the power by which the odds fall with it.
SEPARATION_POWER = 0.8  # By which that scale grows with the separation of the two types.
LARGEST_CROWD = 10.0  # The most that all clearly beaten rivals together outnumber the label.
INDISTINCT = 0.2  # The separation of two types at which half of the log odds between them is believed.
SURE = 0.9  # The confidence at which a parent is precise enough.
