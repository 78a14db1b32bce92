#!/bin/bash
# A grid and the temporaries of an expression.
octave-cli --no-history --quiet ripple.m
