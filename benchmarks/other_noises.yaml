kind: other_noises.py:OtherNoises
