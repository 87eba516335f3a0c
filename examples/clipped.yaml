kind: clipped.py:Clipped
layers: stem
