"""A suite of corruptions: `noise=examples/dimming.yaml noise.factor=0.2`."""

from dendritic.suites import Suite


class Dimming(Suite):
    title = "dimming"
    titles = {"dark": "Dark", "flicker": "Flicker"}

    factor: float = 0.5

    def corrupt(self, image, name, ranges, rng):
        light = self.factor if name == "dark" else rng.uniform(self.factor, 1, (len(image), 1, 1))
        return (image * light).astype("uint8")
