"""`dendritic-predict` and `dendritic-export`."""

import argparse
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from dendritic.cli.console import command
from dendritic.errors import DendriticError
from dendritic.files import csv_text, write_bytes


def _parser(name: str, description: str, output: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(name, description=description)
    parser.add_argument("run", metavar="RUN", help="a trained run's folder")
    parser.add_argument("-o", "--output", type=Path, default=output, help=f"default: {output}")
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    parser.add_argument("--model", metavar="FILE.yaml", help="your own model, if the run used one")
    parser.add_argument("--conv", metavar="FILE.yaml", help="your own layer, if the run used one")
    return parser


def _output(arguments: argparse.Namespace) -> Path:
    path = arguments.output.expanduser()
    if path.exists() and not arguments.overwrite:
        raise DendriticError(f"{path} exists. Name another file with -o, or add --overwrite")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


@command
def predict(argv: Sequence[str]) -> int:
    parser = _parser("dendritic-predict", "Predict on images into a CSV file.", "predictions.csv")
    parser.add_argument("images", metavar="IMAGES", help="an image, or a folder of them")
    parser.add_argument(
        "--confidence", type=float, default=0.25, help="of a detection; default: 0.25"
    )
    parser.add_argument("--probabilities", action="store_true", help="a column for each class")
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "cuda", "mps"])
    arguments = parser.parse_args(argv)
    if not 0 <= arguments.confidence <= 1:
        parser.error("--confidence must be between 0 and 1")
    output = _output(arguments)
    from dendritic.inference import load_run

    model = load_run(
        arguments.run, model=arguments.model, conv=arguments.conv, device=arguments.device
    )
    rows = model.predict(arguments.images, arguments.confidence, arguments.probabilities)
    write_bytes(output, csv_text(rows).encode(errors="backslashreplace"))
    print(f"Wrote {len(rows) - 1} rows to {output}")
    return 0


@command
def export(argv: Sequence[str]) -> int:
    arguments = _parser("dendritic-export", "Export a run to ONNX.", "model.onnx").parse_args(argv)
    output = _output(arguments)
    if find_spec("onnxscript") is None:
        raise DendriticError("export needs: pip install onnx onnxscript")
    print(f"Exporting {arguments.run} ...", flush=True)
    from dendritic.inference import load_run

    load_run(arguments.run, model=arguments.model, conv=arguments.conv).export_onnx(output)
    print(f"Wrote {output}")
    return 0
