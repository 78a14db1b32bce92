#!/bin/bash
# A distance matrix, and then a copy to work on.
Rscript hclust.R
