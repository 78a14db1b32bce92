#!/bin/bash
# Three tasks of one step, with shares of unequal size.
#SBATCH -n3
srun python3 shard.py
