"""All that happens around the steps, as Lightning callbacks. fit.py lists them in the order in which they run.

A check is one validation and the checkpoint after it. A stretch is the steps between two checks.
"""
