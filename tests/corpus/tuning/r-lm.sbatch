#!/bin/bash
# Many copies of a table, under a garbage collector.
Rscript lm.R
