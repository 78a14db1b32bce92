#!/bin/bash
# Four ranks, each with its part of a grid.
#SBATCH -n4
# The lab has no network but the loopback.
export OMPI_MCA_oob_tcp_if_include=lo PRTE_MCA_prte_if_include=lo OMPI_MCA_btl=^tcp
mpirun --bind-to none ./jacobi
