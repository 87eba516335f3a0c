from pathlib import Path

from helpers import write

from dendritic.check import jobs, timing
from dendritic.cli import check
from dendritic.nn.kernels import plain


def test_a_sound_machine_passes_and_gets_one_page(monkeypatch):
    small = "model=test_resnet data=digits data.limit=32 train.epochs=2 noise=clean"
    monkeypatch.setattr(jobs, "JOBS", {"Small": f"{small} conv=ddc"})
    monkeypatch.setattr(timing, "PAPER", {"small": small})
    turns = timing.in_turns
    monkeypatch.setattr(timing, "in_turns", lambda works, device, budget: turns(works, device, 0))
    assert check.main(["--device", "cpu"]) == 0
    page = Path("dendritic-check.md").read_text(encoding="utf-8")
    for words in ("| Device | cpu", "| bf16 | numba |", "resumed", "| small | 64 × 32 px, fp32 |"):
        assert words in page
    assert [path.name for path in Path().iterdir()] == ["dendritic-check.md"]


def test_a_wrong_result_is_named_and_fails(monkeypatch):
    forward = plain.Depthwise.forward
    monkeypatch.setattr(plain.Depthwise, "forward", lambda *arguments: 1.001 * forward(*arguments))
    assert check.main(["--device", "cpu", "--skip", "jobs", "speed", "-o", "page.md"]) == 1
    assert "fp32 | **FAILED**: ArithmeticError: over 0.0001: depthwise" in Path(
        "page.md"
    ).read_text(encoding="utf-8")
    assert check.main(["-o", str(write("notes.md", "mine"))]) == 2
