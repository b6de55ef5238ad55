"""The front end for plain NumPy functions.

A function's own code is run with everything that it can reach replaced by a stand-in (`lifting`).
Stand-ins for arrays build the graph (`tensor`, `functions`); the others note what was read, as
guards on `places`. `capture` drives it.
"""
