"""Sharing the core among the sites that have work."""

import time

from detector.worker.lane import Lane

TURN_SECONDS = 0.01
SCORING_SECONDS = 0.08  # of CPU between reads, so that a busy machine does not leave only time to read
MAX_INTERRUPTED = 4  # sites left in the middle of a batch, since each holds megabytes of working memory


def take_turns(busy: dict[Lane, None], *, once: bool) -> None:
    """Go round `busy` until it is time to read again, or only once. Whoever has had a turn goes to the back."""
    deadline = time.thread_time() + SCORING_SECONDS
    interrupted = {lane for lane in busy if lane.interrupted}
    while lanes := [lane for lane in busy if not lane.parked]:
        for lane in lanes:
            lane.work(TURN_SECONDS)
            interrupted.discard(lane)
            if len(interrupted) >= MAX_INTERRUPTED:
                lane.finish_job()
            elif lane.interrupted:
                interrupted.add(lane)
            del busy[lane]
            if lane.has_work:
                busy[lane] = None
            if time.thread_time() >= deadline:
                return
        if once:
            return
