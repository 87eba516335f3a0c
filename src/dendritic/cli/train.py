"""`train.py` and `dendritic-train`."""

from collections.abc import Sequence

from dendritic.cli.app import run_app
from dendritic.cli.arguments import make_parser
from dendritic.cli.compose import JobSpec, Request
from dendritic.cli.console import command, show_log
from dendritic.cli.sweep import run_sweep, show_outcomes, survey
from dendritic.errors import DendriticError

EXAMPLES = (
    "-m experiment=demo",
    "-m model=vgg16,efficientnet_b0 conv=ddc,conv",
    "-m data=folder data.root=~/scans model=resnet50 conv=ddc,conv",
)


@command
def main(argv: Sequence[str]) -> int:
    description = "Train, then score under each noise. Skips what is done and resumes what is not."
    parser = make_parser("dendritic-train", description, EXAMPLES)
    parser.add_argument("--plan", action="store_true", help="list the runs and the time left")
    parser.add_argument(
        "--redo", action="store_true", help="move these runs to .replaced/, and train them again"
    )

    parser.add_argument("-q", "--quiet", action="store_true", help="one line for each job")
    flags = parser.parse_intermixed_args(argv)
    show_log(quiet=flags.quiet)

    def train(request: Request, specs: list[JobSpec], typed: str) -> int:
        if any(spec.config.run or spec.config.eval.draw for spec in specs):
            raise DendriticError("run= and eval.draw are for eval.py (dendritic-eval)")
        if flags.plan:
            from dendritic.cli.plan import show_plan  # late, since it imports torch

            return show_plan(survey(request, specs, may_train=True))
        return show_outcomes(run_sweep(request, specs, True, typed, flags.redo), flags.quiet)

    return run_app(parser, argv, True, train)
