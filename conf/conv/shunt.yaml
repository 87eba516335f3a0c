name: shunt
kind: shunt
layers: stem
