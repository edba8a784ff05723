"""Concatenate flow records quickly."""

from collections.abc import Iterable

import numpy as np

from wire.records import FLOW, Flows

_OPAQUE = np.dtype((np.void, FLOW.itemsize))  # NumPy copies these whole, and a structured record field by field


def join_flows(parts: Iterable[Flows]) -> Flows:
    return np.concatenate([np.empty(0, _OPAQUE), *(part.view(_OPAQUE) for part in parts)]).view(FLOW)
