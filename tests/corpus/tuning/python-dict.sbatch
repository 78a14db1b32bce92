#!/bin/bash
# Small objects, a few at a time.
python3 kmers.py genome.fa
