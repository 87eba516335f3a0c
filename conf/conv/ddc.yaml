name: ddc
kind: ddc
alpha: null
window_sum: null
layers: null
skip: null
