"""The scores that cross-validation can optimize."""

from dataclasses import dataclass

from nearkin.workflow.parameters import MODEL_SECTION, Parameter, join_alternatives, make_choice_parser
lazy from nearkin.workflow.scores import Scores


@dataclass(frozen=True)
class Scorer:
    """A value of the `scoring` parameter.

    Attributes
    ----------
    name : str
        Also the attribute of `ClassificationScores` or `RegressionScores` that computes it.
    title : str
    is_regression, is_loss, needs_probabilities : bool
        A loss is minimized.
    chance_value : float
        Replaces the score on a fold where it is undefined, which is then the case for every config.
    """

    name: str
    title: str
    is_regression: bool = False
    is_loss: bool = False
    needs_probabilities: bool = False
    chance_value: float = 0.0

    @property
    def is_fraction(self) -> bool:
        return not self.is_regression

    def compute(self, scores: Scores) -> float:
        value = getattr(scores, self.name)
        return self.chance_value if value is None else value


SCORERS = {
    scorer.name: scorer
    for scorer in (
        Scorer("accuracy", "Accuracy"),
        Scorer("balanced_accuracy", "Balanced accuracy"),
        Scorer("precision", "Precision"),
        Scorer("recall", "Recall"),
        Scorer("f1", "F1"),
        Scorer("roc_auc", "ROC AUC", needs_probabilities=True, chance_value=0.5),
        Scorer("rmse", "RMSE", is_regression=True, is_loss=True),
        Scorer("mae", "MAE", is_regression=True, is_loss=True),
        Scorer("r2", "R²", is_regression=True),
    )
}

SCORING = Parameter(
    "scoring",
    "NAME",
    f"What cross-validation optimizes: {join_alternatives(SCORERS)}.",
    MODEL_SECTION,
    make_choice_parser(list(SCORERS)),
    is_comma_separated=False,
)
