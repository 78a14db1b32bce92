#!/bin/bash
# Frames pile up, and are then copied into one.
python3 days.py
