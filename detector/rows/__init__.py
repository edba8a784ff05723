"""Detection in feature rows: N-BaIoT, CICFlowMeter or any table of numbers."""

from detector.rows.stream import RowStream

__all__ = ["RowStream"]
