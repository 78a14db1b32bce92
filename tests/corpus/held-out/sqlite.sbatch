#!/bin/bash
# A table in memory, and then its index.
sqlite3 :memory: <readings.sql
