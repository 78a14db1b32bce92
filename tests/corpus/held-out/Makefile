# Builds the programs and their inputs.

all: align records.json words.txt archive

CFLAGS = -O2 -fopenmp

records.json words.txt archive &: inputs.py
	python3 $<
