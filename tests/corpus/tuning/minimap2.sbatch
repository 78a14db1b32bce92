#!/bin/bash
# An index, gathered and then sorted into hash tables.
minimap2 -t2 -d /dev/null genome.fa
