from ._atlas import atlas as atlas
from ._blade_simulation import blade_simulation as blade_simulation
from ._catalogue import catalogue as catalogue
from ._cohort import cohort as cohort
