"""The README's picture: python benchmarks/denoising_picture.py RUNS FILE.png

RUNS holds one model, scored with conv=conv and conv=denoising. The photograph is NASA's.
"""

import sys

import torch
from matplotlib.figure import Figure
from skimage import data

from dendritic import add_noise, read_scores
from dendritic.arms.conv import Conv
from dendritic.arms.denoising import Denoising
from dendritic.nn.denoising import denoised
from dendritic.suites.paper import PAPER_NOISES

noisy = add_noise(data.astronaut()[None, 20:244, 110:334], "poisson", strength=12)[0] / 255
passed_on = denoised(torch.tensor(noisy).permute(2, 0, 1)).permute(1, 2, 0).clamp(0, 1)
scores = read_scores(sys.argv[1]).query("metric == 'accuracy'")
table = 100 * scores.pivot_table("value", "noise", "conv")
table = table.loc[["clean", *PAPER_NOISES.titles]].rename({"clean": "Clean"} | PAPER_NOISES.titles)

figure = Figure(figsize=(11, 3), layout="constrained")
before, after, bars = figure.subplots(1, 3, width_ratios=[1, 1, 2.3])
before.imshow(noisy), before.set_title("Poisson noise"), before.axis("off")
after.imshow(passed_on), after.set_title("What the stem passes on"), after.axis("off")
table.columns = [Conv.title, Denoising.title]
table.plot.bar(ax=bars, color=[Conv.colour, Denoising.colour], rot=20, width=0.8, xlabel="")
for container in bars.containers:
    bars.bar_label(container, fmt="%.0f", size=8)
bars.set(title=f"{scores.model.iloc[0]}, the same weights", ylabel="accuracy (%)", ylim=(0, 100))
bars.legend(ncols=2, frameon=False, loc="upper right")
figure.savefig(sys.argv[2], dpi=90)
