#!/bin/bash
# The tables of the highest preset.
xz -9 <archive >/dev/null
