#!/bin/bash
# One large matrix.
Rscript matrix.R
