kind: cifar10_c
names: null # the standard fifteen
