#!/bin/bash
# A small step, and then a larger one.
sort -u words.txt >/dev/null
Rscript components.R
