"""Writes the programs' inputs, the same each time."""
import numpy as np

random = np.random.default_rng(1)

with open("table.csv", "w") as table:
    table.write("sample,site,amount,count\n")
    for row, n in enumerate(random.integers(10**9, size=2_500_000).tolist()):
        table.write(f"sample-{row:08},site-{n % 5000},{n / 1000},{n % 97}\n")

with open("genome.fa", "wb") as genome:
    lines = np.frombuffer(b"ACGT", "u1")[random.integers(4, size=(500_000, 81), dtype="u1")]
    lines[:, -1] = ord("\n")
    genome.write(b">chr1\n" + lines.tobytes())

# Repeats let xz fill its tables in seconds.
with open("archive", "wb") as archive:
    archive.write(random.bytes(100_000) * 400)
