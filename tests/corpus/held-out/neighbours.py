"""Counts the close pairs in a cloud of points."""
import sys

import numpy as np
from scipy.spatial import KDTree

points = np.random.default_rng(int(sys.argv[1])).random((100_000, 3))
print(len(KDTree(points).query_pairs(0.035)))
