import sys

from matplotlib.image import imread

from scsig import demo


def test_demo_prints_results_and_saves_a_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["demo", str(tmp_path / "demo.png")])
    demo.main()
    printed = capsys.readouterr().out
    assert "second_fold_change" in printed
    assert "estimated  true" in printed
    assert imread(tmp_path / "demo.png").std() > 0.05
