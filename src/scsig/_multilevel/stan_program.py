"""Compile the Stan program once, into the user's cache."""

import hashlib
import tempfile
from importlib import resources
from pathlib import Path

import cmdstanpy
import platformdirs

_HOW_TO_INSTALL = (
    "`method='nuts'` needs CmdStan 2.37 or later. Install it with `conda install -c conda-forge cmdstan` or "
    "`python -m cmdstanpy.install_cmdstan`, or set CMDSTAN to its folder. The default `method='ep'` needs none."
)


def compiled_model() -> cmdstanpy.CmdStanModel:
    """Return the model, compiling it if this version of the program and of CmdStan have not met before."""
    try:
        cmdstan = cmdstanpy.cmdstan_path()
    except ValueError as error:
        raise RuntimeError(_HOW_TO_INSTALL) from error
    program = resources.files(__package__).joinpath("multilevel.stan").read_bytes()
    version = hashlib.sha256(program + f"{cmdstan} {cmdstanpy.cmdstan_version()}".encode()).hexdigest()[:16]
    cache = platformdirs.user_cache_path("scsig", ensure_exists=True)
    executable = cache / f"multilevel-{version}{cmdstanpy.utils.EXTENSION}"
    if not executable.exists():
        # Built aside and then moved, so that no other process meets half a file.
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            source = Path(folder) / "multilevel.stan"
            source.write_bytes(program)
            Path(cmdstanpy.compile_stan_file(source)).replace(executable)
    return cmdstanpy.CmdStanModel(exe_file=executable)
