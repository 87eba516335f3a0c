name: efficientnet_b0
arch: efficientnet_b0
