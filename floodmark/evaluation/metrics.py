"""The paper's two measures, and those that an operator cares about."""

from sklearn import metrics

from floodmark.evaluation.contenders import Outcome
from floodmark.evaluation.tasks import Task

HEADINGS = {
    "accuracy": "Accuracy",
    "nmi": "NMI",
    "recall": "Recall",
    "false_alarms": "False alarms",
    "precision": "Precision",
    "f1": "F1",
    "auc": "AUC",
}


def measure(task: Task, outcome: Outcome) -> dict[str, float]:
    """False alarms are counted outside the episode, and all else inside it, where half of the rows are attacks."""
    truth, said = task.attack[task.episode], outcome.suspicious[task.episode]
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(truth, said, average="binary", zero_division=0)
    measured = {
        "accuracy": (truth == said).mean(),
        "nmi": metrics.normalized_mutual_info_score(truth, said),
        "recall": recall,
        "false_alarms": outcome.suspicious[~task.episode].mean(),
        "precision": precision,
        "f1": f1,
        "auc": metrics.roc_auc_score(truth, outcome.scores[task.episode]),
    }
    return {name: float(value) for name, value in measured.items()}
