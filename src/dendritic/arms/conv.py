"""`conv=conv`: the network as it is, which every other arm is compared with."""

from dendritic.arms.base import Arm


class Conv(Arm):
    title = "Conv"
    definition = "The network with its ordinary convolutions, and the baseline for every layer."
    colour = "#0072B2"
    is_baseline = True
    is_linear_in_weights = True
