kind: dimming.py:Dimming
