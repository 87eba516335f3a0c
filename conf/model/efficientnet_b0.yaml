defaults:
  - /protocol/paper_alpha@_global_
  - _self_

name: efficientnet_b0
arch: efficientnet_b0
