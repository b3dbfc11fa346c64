"""How well a model and its settings do on labelled pictures. Needs the `eval` extra."""

from tiledet.evaluation.figures import Evaluation, Figures
from tiledet.evaluation.run import evaluate

__all__ = ["Evaluation", "Figures", "evaluate"]
