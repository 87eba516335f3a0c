"""ultralytics' loss, arranged so that a step seldom waits for the device.

Its own version makes the anchors again in each step, and pads the boxes on the device.
"""

from copy import copy
from typing import Any

import torch
from torch import Tensor

import dendritic.models.yolo  # noqa: F401

# isort: split
from ultralytics.utils.loss import v8DetectionLoss
from ultralytics.utils.tal import make_anchors

from dendritic.arithmetic import to_device
from dendritic.tasks.base import Batch


class DetectionLoss:
    def __init__(self, model: Any) -> None:
        self._parts: Any = v8DetectionLoss(model)
        self._on_host = copy(self._parts)
        self._on_host.device = torch.device("cpu")
        self._anchors: dict[torch.Size, tuple[Tensor, Tensor]] = {}

    def __call__(self, output: dict[str, Any], batch: Batch) -> Tensor:
        """Summed over the images. In float32, since bfloat16 would round boxes by pixels."""
        parts, (images, _, height, width) = self._parts, batch["img"].shape
        spreads, scores = (output[k].float().mT.contiguous() for k in ("boxes", "scores"))
        anchors, strides = self._anchors_for(output["feats"], batch["img"].shape[2:])

        rows = torch.cat(
            [batch["batch_idx"][:, None], batch["cls"].view(-1, 1), batch["bboxes"]], 1
        )
        padded = self._on_host.preprocess(rows, images, torch.tensor([width, height] * 2).float())
        labels, boxes = to_device(padded, scores.device).split((1, 4), 2)
        found = parts.bbox_decode(anchors, spreads)
        _, target_boxes, target_scores, is_object, _ = parts.assigner(
            scores.detach().sigmoid(),
            found.detach() * strides,
            anchors * strides,
            labels,
            boxes,
            boxes.sum(2, keepdim=True).gt_(0.0),
        )

        total = target_scores.sum().clamp_(min=1)
        targets = (target_boxes / strides, target_scores, total, is_object)
        box, spread = parts.bbox_loss(spreads, found, anchors, *targets, None, strides)
        kind = parts.bce(scores, target_scores.float()).sum() / total
        weighted = [box * parts.hyp.box, kind * parts.hyp.cls, spread * parts.hyp.dfl]
        return (torch.stack(weighted) * images).sum()

    def _anchors_for(self, levels: list[Tensor], size: torch.Size) -> tuple[Tensor, Tensor]:
        if size not in self._anchors:
            sizes = [level[:1, :1].detach().float() for level in levels]
            self._anchors[size] = make_anchors(sizes, self._parts.stride, 0.5)
        return self._anchors[size]
