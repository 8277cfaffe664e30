"""The parts of a stored comparison of groups, each under ``keys.slot(key, part)``, and the labels that it uses."""

LOG2_FOLD_CHANGE, LOWER, UPPER, QVALUE = "log2_fold_change", "lower", "upper", "qvalue"
PROBABILITY, PVALUE, CELL_TYPE = "probability", "pvalue", "cell_type"
OF_TYPES = (LOG2_FOLD_CHANGE, LOWER, UPPER, PROBABILITY, QVALUE)  # varm, genes × types
OF_GENES = (LOG2_FOLD_CHANGE, LOWER, UPPER, PVALUE, QVALUE, CELL_TYPE)  # var
EXPOSURE = "exposure"  # obs: how much of the fold change each sample has, from -½ in the baseline to ½
WEIGHT = "weight"  # obs: each sample's weight in the contrast, given the covariates

TESTED, TOO_RARE, COLLINEAR = "tested", "too rare", "collinear"  # A type's status.
SEVERAL, UNRESOLVED = "several", "unresolved"  # In place of the one type in which a gene changed.
