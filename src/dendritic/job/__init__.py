"""One job: find its run folder, train what is missing, and score what is missing.

`finding` needs no torch, so a sweep that is already done answers at once. `pipeline` does the work.
"""
