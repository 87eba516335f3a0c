target: candidates.py:Candidate
args:
  gate: divisive
