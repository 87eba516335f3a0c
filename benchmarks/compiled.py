"""What Triton makes of the fused kernel for a layer. Needs no GPU.

A layer is CHANNELS,FILTERS,KERNEL,STRIDE,PRECISION,CARD. "Instructions" are those of the innermost
loop that holds the matrix products, and "products" are its tensor-core instructions.
"""

import argparse
import json
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import triton
from absent_gpu import AbsentGpu
from tabulate import tabulate

from dendritic import DendriticConv2d
from dendritic.nn.kernels import cuda

LAYERS = ["24,144,1,1,bf16,86", "256,256,3,1,bf16,86", "32,64,3,2,bf16,86", "16,16,3,1,bf16,86"]
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "tf32": torch.float32}


def dump(kernel: Any, option: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "kernel.cubin")).write_bytes(kernel.asm["cubin"])
        tool = triton.knobs.nvidia.cuobjdump.path
        return subprocess.run([tool, option, file], capture_output=True, text=True).stdout


def product_loop(code: list[tuple[int, str]]) -> list[str]:
    """The shortest backward branch around a tensor-core instruction."""
    loops = [
        [text for place, text in code if int(target[1], 16) <= place <= end]
        for end, branch in code
        if (target := re.search(r"BRA\S* .*0x(\w+)", branch)) and int(target[1], 16) < end
    ]
    return min((loop for loop in loops if any("MMA" in text for text in loop)), key=len, default=[])


def describe(layer: str, kernel: Any) -> dict[str, Any]:
    usage = dict(re.findall(r"(REG|STACK):(\d+)", dump(kernel, "-res-usage")))
    lines = re.findall(r"/\*(\w{4,})\*/\s+(.*?);", dump(kernel, "-sass"))
    loop = product_loop([(int(place, 16), text) for place, text in lines])
    loads = [text for _, text in lines if re.search(r"\bLDG", text) and "DEPBAR" not in text]
    widths = [int(m[1]) if (m := re.search(r"\.U?(16|64|128)\b", t)) else 32 for t in loads]
    return {
        "layer": layer,
        "program": kernel.name,
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]),
        "shared KB": kernel.metadata.shared // 1024,
        "widest load": max(widths),
        "instructions": len(loop),
        "products": sum("MMA" in text for text in loop),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", default=LAYERS)
    parser.add_argument("--json", action="store_true")
    options, gpu, rows = parser.parse_args(), AbsentGpu(), []
    cuda.choose = lambda _: cuda.Fused
    for text in options.layers:
        *numbers, precision, card = text.split(",")
        channels, filters, kernel, stride = map(int, numbers)
        gpu.card, dtype = int(card), DTYPES[precision]
        layer = DendriticConv2d(channels, filters, kernel, stride, kernel // 2, bias=False)
        x = torch.zeros(2, channels, 9, 9, dtype=dtype, requires_grad=True)
        layer.to(dtype)(x).sum().backward()
        rows += [describe(text, kernel) for kernel in gpu.take_kernels()]
    print(json.dumps(rows) if options.json else tabulate(rows, "keys", "pipe"))


if __name__ == "__main__":
    main()
