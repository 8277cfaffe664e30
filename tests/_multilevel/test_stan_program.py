"""Where the Stan program is compiled. The compiler itself is replaced, so this needs no CmdStan."""

import cmdstanpy
import pytest

from scsig._multilevel import stan_program


@pytest.mark.parametrize("writable", [True, False])
def test_the_program_is_compiled_once_whether_or_not_the_cache_is_writable(writable, tmp_path, monkeypatch):
    compiled = []

    def compile_stan_file(source):
        compiled.append(source.rename(source.with_suffix("")))
        return str(compiled[-1])

    home = tmp_path / "home"
    home.mkdir() if writable else home.touch()  # A file in the folder's place stops root too.
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: home / name)
    monkeypatch.setattr(cmdstanpy, "cmdstan_path", lambda: str(tmp_path))
    monkeypatch.setattr(cmdstanpy, "cmdstan_version", lambda: (2, 37))
    monkeypatch.setattr(cmdstanpy, "compile_stan_file", compile_stan_file)
    monkeypatch.setattr(cmdstanpy, "CmdStanModel", lambda exe_file: exe_file)
    executable = stan_program.compiled_model()
    assert stan_program.compiled_model() == executable
    assert len(compiled) == 1
    assert "parameters" in executable.read_text()
    assert executable.is_relative_to(home) == writable
