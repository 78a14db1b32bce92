"""Counts the 21-mers of a sequence's first three million bases."""
import sys
from collections import Counter

with open(sys.argv[1]) as fasta:
    next(fasta)
    bases = fasta.read(3_000_000).replace("\n", "")
print(len(Counter(bases[start : start + 21] for start in range(len(bases) - 20))))
