"""What Odumuyiwa and Alabi 2021 report, and which public labels stand for their six tasks."""

from collections.abc import Sequence

from wire.features import column_key

MODELS = ("autoencoder", "rbm", "kmeans", "em")
# The paper's tables 5 and 6, in the order of MODELS.
PUBLISHED = {
    "accuracy": {
        "CICDDoS2019 SYN": (0.8945, 0.5651, 0.7538, 0.7096),
        "CICDDoS2019 UDP-lag": (0.8617, 0.5089, 0.7139, 0.6759),
        "Mirai SYN": (0.9744, 0.6067, 0.7636, 0.7030),
        "Mirai UDP": (0.9621, 0.7797, 0.7478, 0.8051),
        "BASHLITE TCP": (0.9933, 0.6709, 0.6451, 0.7636),
        "BASHLITE UDP": (0.9921, 0.6210, 0.6823, 0.7575),
    },
    "nmi": {
        "CICDDoS2019 SYN": (0.5363, 0.1919, 0.1949, 0.1144),
        "CICDDoS2019 UDP-lag": (0.4216, 0.1103, 0.1427, 0.1446),
        "Mirai SYN": (0.6211, 0.1639, 0.0912, 0.2771),
        "Mirai UDP": (0.5733, 0.3895, 0.1387, 0.2901),
        "BASHLITE TCP": (0.9927, 0.2506, 0.1059, 0.3074),
        "BASHLITE UDP": (0.9822, 0.1007, 0.1306, 0.2678),
    },
}
TASKS = tuple(PUBLISHED["accuracy"])
LABELS = ("Syn", "UDP-lag", "mirai.syn", "mirai.udp", "gafgyt.tcp", "gafgyt.udp")  # in the order of TASKS
_TELLTALES = ("flowiatmean",) * 2 + ("midirl5weight",) * 4  # a column that only that task's dataset has

DIFFERENCES = """\
Where this differs from the paper:

- The rows are those counted above. Unless they are the full datasets, they are subsets, and not the paper's.
- Half of the graded rows are attacks, so always saying "attack" scores 0.5. The paper gives neither its split nor
  the share of attacks in its test rows.
- N-BaIoT has no "UDP-lag" class and no BASHLITE "SYN" class. `mirai.udp`, `gafgyt.tcp` and `gafgyt.udp` stand in.
- N-BaIoT's five `HH_jit_*_mean` columns are left out, because they hold capture dates. Without them nearly all
  BASHLITE rows are one vector, so those two tasks say little.
- The paper's recipe uses labels: its networks train on attack rows, and their threshold and the names of its two
  clusters are chosen on labelled training rows. The default recipe sees benign rows alone.
- The recipe counts epochs. So that its autoencoder takes about as many steps as the paper's did, fewer than 65,000
  attack rows are repeated up to that number. The RBM's are not.
- The paper's text gives no layer sizes, threshold or RBM optimiser. Ours are 64-32-64, the threshold with the best
  training accuracy, and Adam at 0.001 on batches of 64."""


def task_name(label: str, columns: Sequence[str]) -> str:
    keys = set(map(column_key, columns))
    for task, known, telltale in zip(TASKS, LABELS, _TELLTALES, strict=True):
        if column_key(label) == column_key(known) and telltale in keys:
            return task
    return label
