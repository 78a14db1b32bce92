"""Writes the programs' inputs, the same each time."""
import json
import random

random.seed(2)

with open("records.json", "w") as records:
    json.dump([{"id": n, "tag": f"tag-{n % 900}", "at": [n / 7, n / 3]} for n in range(700_000)], records)

with open("words.txt", "w") as words:
    for _ in range(160_000):
        print(*(f"word{random.randrange(400_000)}" for _ in range(10)), file=words)

with open("archive", "wb") as archive:
    archive.write(random.randbytes(50_000) * 600)
