"""Min-max normalisation, after a signed logarithm that keeps heavy-tailed counters from flattening everything."""

from dataclasses import dataclass

import numpy as np

from wire.records import Matrix

_RESOLUTION = 1e-5  # a column whose range is a smaller share of its size is constant, but for rounding
_FARTHEST = 1e6  # ranges from the training data; squares of anything larger could overflow float32


@dataclass(frozen=True)
class Scaler:
    """Maps each column's training range to [0, 1]. Values beyond it stay beyond it: they are the evidence."""

    low: Matrix
    gain: Matrix  # 1 / range, or 1 for a column that was constant
    median: Matrix  # scaled; stands in for a missing value
    logarithmic: bool

    @classmethod
    def fit(cls, rows: Matrix, logarithmic: bool = True) -> "Scaler":
        """NaN and Infinity take no part."""
        low, median, high = summary = np.zeros((3, rows.shape[1]))
        for index, column in enumerate((_signed_log(rows) if logarithmic else rows).T):
            if len(finite := np.sort(column[np.isfinite(column)])):
                summary[:, index] = finite[[0, len(finite) // 2, -1]]
        varies = high - low > _RESOLUTION * np.maximum(np.abs(low), np.abs(high)) + 1e-30
        gain = 1 / np.where(varies, high - low, 1)
        return cls(low.astype("f4"), gain.astype("f4"), ((median - low) * gain).astype("f4"), logarithmic)

    def transform(self, rows: Matrix) -> Matrix:
        """Always finite: NaN becomes the column's median, and an infinity the end of its training range."""
        scaled = _signed_log(rows) if self.logarithmic else rows.copy()
        with np.errstate(over="ignore"):
            scaled -= self.low
            scaled *= self.gain
        if not -_FARTHEST < scaled.min(initial=0) <= scaled.max(initial=0) < _FARTHEST:
            odd = np.nonzero(~(np.abs(scaled) < _FARTHEST))
            raw = rows[odd]
            far = scaled[odd].clip(-_FARTHEST, _FARTHEST)
            scaled[odd] = np.where(np.isnan(raw), self.median[odd[-1]], np.where(np.isinf(raw), raw > 0, far))
        return scaled

    def usual(self) -> Matrix:
        """Each column's median, in its own units."""
        middle: Matrix = self.median / self.gain + self.low
        return np.copysign(np.expm1(np.abs(middle)), middle) if self.logarithmic else middle


def _signed_log(rows: Matrix) -> Matrix:
    size = np.abs(rows)
    size += 1  # np.log is vectorised on every processor, and np.log1p is not
    np.log(size, out=size)
    size.view(np.uint32)[...] |= rows.view(np.uint32) & 0x8000_0000  # np.copysign, several times faster
    return size
