#!/bin/bash
# Four forked workers, each with arrays of its own.
#SBATCH -c4
python3 pool.py
