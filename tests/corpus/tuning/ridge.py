"""Kernel ridge regression."""
from sklearn.datasets import make_friedman1
from sklearn.kernel_ridge import KernelRidge

x, y = make_friedman1(4000, random_state=1)
print(KernelRidge(kernel="rbf").fit(x, y).score(x, y))
