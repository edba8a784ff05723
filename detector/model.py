"""A trained model: columns, scaler, weights and threshold. Only fitting one imports torch or scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import orjson
import safetensors.numpy
from safetensors import SafetensorError

from detector.models import ALGORITHMS
from detector.models.interface import Recipe, Weights
from detector.scaler import Scaler
from wire.errors import InputError
from wire.records import MAX_COLUMNS, Matrix

FORMAT_VERSION = 1
MIN_ROWS = 20
MAX_FILE_BYTES = 64 << 20
QUANTILE = 0.995
_HELD_OUT_SHARE = 0.2
_CALIBRATION_POINTS = 2048
# BLAS rounds differently with the shape of a product, and with a row's place in one of more than 8 rows.
_BLOCK = 8
_PIECE = 128 * _BLOCK  # rows scored at a time: they stay in the processor's cache


@dataclass(frozen=True, eq=False)
class Model:
    kind: str
    columns: tuple[str, ...]
    threshold: float  # a higher score is unusual
    calibration: Matrix  # scores of the held-out rows, ascending; evenly thinned if there were many
    scaler: Scaler
    weights: Weights
    losses: dict[str, list[float]] = field(default_factory=dict)  # of the training; not saved

    def score(self, rows: Matrix) -> Matrix:
        """From 0 up and always finite. A row's score does not depend on the rows around it."""
        scores = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), _PIECE):
            scores[start : start + _PIECE] = self.errors(self.scale(rows[start : start + _PIECE])).min(1)
        return scores

    def scale(self, rows: Matrix) -> Matrix:
        return self.scaler.transform(np.asarray(rows, np.float32))

    def errors(self, scaled: Matrix) -> Matrix:
        """[row, cluster], of which a row's score is the least."""
        count, width = scaled.shape
        if count % _BLOCK:
            scaled = np.concatenate([scaled, np.zeros((-count % _BLOCK, width), np.float32)])
        errors = ALGORITHMS[self.kind].errors(self.weights, np.ascontiguousarray(scaled).reshape(-1, _BLOCK, width))
        return errors.reshape(-1, errors.shape[-1])[:count]

    def to_bytes(self) -> bytes:
        scaler = self.scaler
        header = {"version": FORMAT_VERSION, "kind": self.kind, "columns": self.columns}
        header |= {"threshold": self.threshold, "logarithmic": scaler.logarithmic}
        tensors = {f"weights.{name}": array for name, array in self.weights.items()}
        tensors |= {"scaler": np.stack([scaler.low, scaler.gain, scaler.median]), "calibration": self.calibration}
        return safetensors.numpy.save(tensors, {"floodmark": orjson.dumps(header).decode()})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Model":
        try:
            tensors = safetensors.numpy.load(data)
            # safetensors hands out metadata only for files on disk. It is in the JSON that follows the length.
            header = orjson.loads(
                orjson.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])["__metadata__"]["floodmark"]
            )
            if header["version"] != FORMAT_VERSION:
                raise InputError(f"model format {header['version']!r}; this floodmark reads format {FORMAT_VERSION}")
            low, gain, median = tensors["scaler"]
            weights = {name[8:]: array for name, array in tensors.items() if name.startswith("weights.")}
            scaler = Scaler(low, gain, median, bool(header["logarithmic"]))
            columns, threshold = tuple(map(str, header["columns"])), float(header["threshold"])
            model = cls(header["kind"], columns, threshold, tensors["calibration"], scaler, weights)
            if not all(array.dtype == np.float32 and np.isfinite(array).all() for array in tensors.values()):
                raise InputError("a damaged model: its weights are not all finite float32")
            model.score(np.zeros((1, len(columns)), np.float32))  # fails unless every shape agrees
        except InputError:
            raise
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"not a model from `floodmark train` ({type(error).__name__}: {error})") from None
        return model


def fit_model(
    rows: Matrix,
    columns: Sequence[str],
    kind: str = "autoencoder",
    seed: int = 0,
    *,
    recipe: Recipe = "default",
    quantile: float = QUANTILE,
) -> Model:
    """The same arguments give the same model. Its threshold is that quantile of the scores of held-out rows."""
    check_kind(kind)
    if len(rows) < MIN_ROWS:
        raise InputError(f"a model needs at least {MIN_ROWS} rows to learn from, and there are {len(rows)}")
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise InputError(f"a model has 1 to {MAX_COLUMNS} columns, not {len(columns)}")
    rows = np.asarray(rows, np.float32)[np.random.default_rng(seed).permutation(len(rows))]
    scaler = Scaler.fit(rows, logarithmic=recipe == "default")
    held_out, training = np.split(scaler.transform(rows), [int(len(rows) * _HELD_OUT_SHARE)])
    fit = ALGORITHMS[kind].fit(training, held_out, recipe, seed)
    weights = {name: np.array(array, np.float32, order="C") for name, array in fit.weights.items()}
    scores = Model(kind, tuple(columns), 0.0, np.zeros(0, np.float32), scaler, weights).score(rows[: len(held_out)])
    calibration = np.quantile(scores, np.linspace(0, 1, min(len(scores), _CALIBRATION_POINTS))).astype(np.float32)
    threshold = float(np.quantile(scores, quantile, method="higher"))
    return Model(kind, tuple(columns), threshold, calibration, scaler, weights, fit.losses)


def check_kind(kind: str) -> str:
    if kind not in ALGORITHMS:
        raise InputError(f"unknown model {kind!r}: choose from {', '.join(ALGORITHMS)}")
    return kind


def load_model(name: str | Path) -> "str | Model":
    """What `--model` means: an algorithm's name, which is returned as it is, or a file from `floodmark train`."""
    if isinstance(name, str) and name in ALGORITHMS:
        return name
    try:
        if Path(name).stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"not a model: larger than {MAX_FILE_BYTES >> 20} MiB")
        return Model.from_bytes(Path(name).read_bytes())
    except OSError as error:
        raise InputError(f"{name}: not one of {', '.join(ALGORITHMS)}, nor a model file ({error.strerror})") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
