#!/bin/bash
# A hash table, node by node.
./walk
