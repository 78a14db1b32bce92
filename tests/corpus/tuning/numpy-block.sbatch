#!/bin/bash
# One large array, filled at once.
python3 block.py
