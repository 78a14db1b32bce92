"""Bootstraps a median in a pool of workers."""
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def spread(seed):
    samples = np.random.default_rng(seed).random((800, 10_000))
    return np.median(samples, axis=1).std()


with ProcessPoolExecutor(4) as pool:
    print(sum(pool.map(spread, range(8))))
