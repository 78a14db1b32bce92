"""The leading singular value of a random matrix, by power iteration."""
import numpy as np

matrix = np.random.default_rng(1).random((8000, 8000))
vector = np.ones(8000)
for _ in range(3):
    vector = matrix.T @ (matrix @ vector)
    vector /= np.linalg.norm(vector)
print(np.linalg.norm(matrix @ vector))
