"""A pretrained model under noise: python pretrained.py FOLDER, with a folder per ImageNet id."""

import sys

import timm

from dendritic import evaluate

model = timm.create_model("resnet18", pretrained=True)
scores = evaluate(model, "data=folder", f"data.root={sys.argv[1]}", "conv=conv,denoising")
table = scores.query("metric == 'accuracy'").pivot(index="conv", columns="noise", values="value")
print(table.round(3))
