#!/bin/bash
# A compiler on heavy templates.
g++ -std=c++20 -g -c parse.cpp -o /dev/null
