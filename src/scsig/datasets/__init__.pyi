from ._atlas import atlas as atlas
from ._blade_simulation import blade_simulation as blade_simulation
from ._catalogue import catalogue as catalogue
from ._cohort import cohort as cohort
from ._mix_cells import mix_cells as mix_cells
from ._mix_sorted import mix_sorted as mix_sorted
from ._reference import reference as reference
from ._reference import reference_names as reference_names
