#!/bin/bash
# A buffer of a stated size, filled from both ends.
sort -S 1G -t, -k2,2 table.csv >/dev/null
