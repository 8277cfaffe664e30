from ._fractions import score_fractions as score_fractions
from ._purification import score_purification as score_purification
