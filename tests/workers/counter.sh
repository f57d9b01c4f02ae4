# shellcheck shell=sh
# Counts on from the lease's checkpoint, as counter.py and languages.rs do.

step=${LEASEHOLD_CHECKPOINT:-0}
trap 'asked=yes' TERM
until [ "${asked-}" ]; do
    step=$((step + 1))
    echo "$step shell $LEASEHOLD_TOKEN" >>"$LEASEHOLD_KEY"
    sleep 0.1
done
leasehold checkpoint "$step"
