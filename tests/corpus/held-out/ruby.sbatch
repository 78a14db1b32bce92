#!/bin/bash
# A document that is read whole and parsed.
ruby records.rb records.json
