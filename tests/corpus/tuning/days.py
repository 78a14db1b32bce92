"""Gathers daily readings into one table."""
import numpy as np
import pandas as pd

random = np.random.default_rng(1)
days = [pd.DataFrame(random.random((20_000, 12))).assign(day=day) for day in range(100)]
print(pd.concat(days, ignore_index=True).groupby("day").mean().shape)
