"""Solves Poisson's equation on a square."""
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

side = 420
line = sparse.diags([-1, 2, -1], [-1, 0, 1], shape=(side, side))
print(spsolve(sparse.kronsum(line, line).tocsc(), np.ones(side * side)).max())
