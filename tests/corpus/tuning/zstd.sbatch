#!/bin/bash
# A long window, and a worker's buffers.
cat table.csv table.csv table.csv | zstd --long=28 >/dev/null
