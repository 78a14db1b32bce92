#!/bin/bash
# Arrays and temporaries, one phase after another.
python3 spectra.py
