#!/bin/sh
# Logs each record under its worker's name. It checkpoints every tenth, and when its input ends.
count=0
while read -r line; do
    echo "$LEASEHOLD_NAME $line" >>records
    place=${line#*\"checkpoint\":\"}
    place=${place%%\"*}
    count=$((count + 1))
    if [ $((count % 10)) = 0 ]; then "$LEASEHOLD" checkpoint "$place" || exit; fi
done
if [ "$count" != 0 ]; then "$LEASEHOLD" checkpoint "$place"; fi
