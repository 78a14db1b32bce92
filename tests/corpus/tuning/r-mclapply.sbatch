#!/bin/bash
# Forked workers that share their parent's data.
#SBATCH -c3
Rscript bootstrap.R
