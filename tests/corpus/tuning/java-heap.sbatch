#!/bin/bash
# A heap that grows towards its -Xmx.
java -Xmx1g Index table.csv
