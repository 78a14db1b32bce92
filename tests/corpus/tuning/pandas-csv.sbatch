#!/bin/bash
# A table is read, joined and grouped.
python3 sales.py table.csv
