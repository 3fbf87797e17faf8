"""Arrays are read on many threads at once."""

import gc
import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from headway.config.settings import MediaLimits
from headway.media.arrays import ArrayFile


def test_a_good_header_is_never_refused_because_of_another_thread():
    file, limits, thresholds = io.BytesIO(), MediaLimits(), gc.get_threshold()
    np.save(file, np.zeros((2, 4, 4, 3), np.uint8))

    def count(depth):
        return count(depth - 1) if depth else ArrayFile(io.BytesIO(file.getvalue()), limits).count

    # Each collection hands the interpreter to another thread, as a finalizer can.
    gc.callbacks.append(lambda phase, info: time.sleep(0))
    gc.set_threshold(10, 10**6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(count, [at % 7 for at in range(2000)])) == {2}
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
