#!/bin/bash
# A sparse factorisation, which fills in as it goes.
python3 poisson.py
