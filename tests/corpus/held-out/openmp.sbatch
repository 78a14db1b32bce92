#!/bin/bash
# Two tables that four threads fill together.
#SBATCH -c4
OMP_NUM_THREADS=4 ./align
