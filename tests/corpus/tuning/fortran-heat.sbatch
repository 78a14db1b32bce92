#!/bin/bash
# Three arrays, allocated together and filled in turn.
./heat
