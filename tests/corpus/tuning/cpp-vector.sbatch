#!/bin/bash
# A vector that doubles as it is appended to.
./particles
