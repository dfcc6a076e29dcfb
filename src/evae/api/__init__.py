"""`EVAE` and `Baseline`: the one way in, for the command line too."""
