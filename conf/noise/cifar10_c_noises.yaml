kind: cifar10_c_noises
names: null
