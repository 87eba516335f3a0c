"""`eval.py` and `dendritic-eval`."""

from collections.abc import Sequence

from dendritic.cli.app import run_app
from dendritic.cli.arguments import make_parser
from dendritic.cli.compose import JobSpec, Request
from dendritic.cli.console import command
from dendritic.cli.sweep import run_sweep, show_outcomes

EXAMPLES = (
    "model=vgg16 conv=ddc noise=gaussian noise.range=[0.2,0.3]",
    "-m model=yolo11n conv=ddc,conv noise.points=5",
    "run=runs/RUN data=folder data.root=~/other_scans",
)


@command
def main(argv: Sequence[str]) -> int:
    description = "Score trained runs again. Name them by train.py's overrides, or by run=FOLDER."
    return run_app(make_parser("dendritic-eval", description, EXAMPLES), argv, False, _score)


def _score(request: Request, specs: list[JobSpec], typed: str) -> int:
    code = show_outcomes(run_sweep(request, specs, False, typed))
    if specs[0].config.eval.draw and not code:
        from dendritic.drawing import draw_detections

        for path in draw_detections([spec.config for spec in specs]):
            print(f"Drew {path}")
    return code
