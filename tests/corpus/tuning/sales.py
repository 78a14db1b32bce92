"""Each row's share of its group's total."""
import sys

import pandas as pd

rows = pd.read_csv(sys.argv[1])
totals = rows.groupby("site").amount.sum().rename("total").reset_index()
rows = rows.merge(totals, on="site")
print((rows.amount / rows.total).describe())
