"""`EVAE` and `Baseline`: the one way in, for the command line too."""

from evae.estimator.classes import EVAE, Baseline, Estimator, load

__all__ = ["EVAE", "Baseline", "Estimator", "load"]
