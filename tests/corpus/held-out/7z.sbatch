#!/bin/bash
# A dictionary and its match finder.
7z a -bd -mx=9 -mmt=1 -txz -so -an -si <archive >/dev/null
