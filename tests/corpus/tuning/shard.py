"""The quartiles of one task's shard."""
import os

import numpy as np

task = int(os.environ["SLURM_PROCID"])
shard = np.random.default_rng(task).lognormal(size=[9, 12, 10][task] * 1_000_000)
print(np.percentile(shard, [25, 50, 75]))
