name: shunt
kind: shunt
beta: null
layers: null
skip: null
