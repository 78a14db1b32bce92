#!/bin/bash
# Three programs at a time, each growing by itself.
#SBATCH -c3
seq 3 | xargs -P3 -n1 python3 neighbours.py
