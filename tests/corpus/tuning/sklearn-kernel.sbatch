#!/bin/bash
# A kernel matrix and its copies.
python3 ridge.py
