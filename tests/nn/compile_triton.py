"""Compile the launches of real layers for GPUs that need not be present.

A script, because Triton chooses between interpreting and compiling when it is imported.
With `--all`, every layer is compiled in every precision for every card.
"""

import itertools
import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from dendritic.nn.kernels import cuda
from dendritic.nn.kernels.geometry import Geometry

TYPES = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16"}
LAYERS = {"dense": (3, 1), "pointwise": (1, 1), "depthwise": (7, 128)}


def compile_layer(name, dtype, card):
    def launch(layer, program, grid, *tensors):
        values = dict(zip(program.arg_names, (*tensors, *layer.numbers), strict=False))
        constants = {**layer.constants, **{k: v for k, v in values.items() if v is None}}
        signature = dict.fromkeys(program.arg_names, "i32") | {"alpha": "fp32"}
        signature |= {k: TYPES[v.dtype] for k, v in values.items() if torch.is_tensor(v)}
        signature |= dict.fromkeys(constants, "constexpr")
        aligned = {
            (index,): [["tt.divisibility", 16]]
            for index, key in enumerate(signature)
            if signature[key].startswith("*") or key in ("channels", "filters")
        }
        source = ASTSource(program, signature, constants, aligned)
        kernel = triton.compile(source, GPUTarget("cuda", card, 32), {"num_stages": 2})
        assert kernel.metadata.shared <= 99 * 1024
        assert "mma" in kernel.asm["ptx"] or name == "depthwise"
        print("compiled", name, dtype, card, program.__name__, kernel.metadata.shared)

    cuda._Layer.launch = launch
    size, groups = LAYERS[name]
    x = torch.zeros(1, 128, 8, 8, dtype=dtype)
    weight = torch.zeros(128, 128 // groups, size, size, dtype=dtype)
    geometry = Geometry((1, 1), (size // 2,) * 2, (1, 1), groups)
    cuda.forward(x, weight, x.flatten()[:128], x, geometry, 0.1)
    cuda.backward(x, x, weight, x, weight, geometry, 0.1)


CASES = [
    ("dense", torch.float32, 86),
    ("dense", torch.bfloat16, 89),
    ("pointwise", torch.float16, 90),
    ("depthwise", torch.bfloat16, 86),
]
for case in itertools.product(LAYERS, TYPES, (86, 89, 90)) if "--all" in sys.argv else CASES:
    compile_layer(*case)
