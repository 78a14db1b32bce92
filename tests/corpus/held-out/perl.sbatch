#!/bin/bash
# A hash of hashes.
perl pairs.pl words.txt
