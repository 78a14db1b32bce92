#!/bin/bash
# An associative array with an entry for each line.
gawk -F, 'NR <= 1200000 && !seen[$1 $3]++' table.csv >/dev/null
