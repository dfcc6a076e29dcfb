"""The paper's tables, figures and rating study, and the experiments that it leaves open."""

from collections.abc import Callable

from evae.experiments import alpha_law, comparisons, figure3, table3, training_time
from evae.experiments.runner import Runner

# Each writes NAME.csv, NAME.png and NAME.md, and returns the text of the last.
EXPERIMENTS: dict[str, Callable[[Runner], str]] = {
    "figure3": figure3.figure3,
    "table2": figure3.table2,
    "figureA1": figure3.figure_a1,
    "table3": table3.table3,
    "figure4": table3.figure4,
    "alpha-law": alpha_law.alpha_law,
    "hypothesis1": alpha_law.hypothesis1,
    "training-time": training_time.training_time,
    "mnist-baselines": comparisons.mnist_baselines,
    "baselines": comparisons.baselines,
    "ablation": comparisons.ablation,
}
