#!/usr/bin/env bash
# Stands in for `xcrun -sdk macosx metal|metallib ... -o OUTPUT`, and makes the simulator's kind of metallib.
set -euo pipefail
tool=$3
output=${*: -1}

if [ "$tool" = metal ]; then
    cp "${*: -3:1}" "$output"
else
    {
        printf MTLB
        for object in "${@:4:$#-5}"; do
            cat "$object"
            printf '\0'
        done
    } >"$output"
fi
