#!/bin/bash
# An image and its resized copies.
convert -limit thread 1 -size 3000x2200 gradient:red-blue -rotate 90 -resize 120% null:
