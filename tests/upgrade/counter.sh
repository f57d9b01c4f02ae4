# shellcheck shell=sh
# Counts, and logs where it resumed and each checkpoint that was acknowledged. $0 is Leasehold.

count=${LEASEHOLD_CHECKPOINT:-0}
echo "resumed $count" >>"$LEASEHOLD_KEY.log"

step() {
    count=$((count + 1))
    "$0" checkpoint "$count" && echo "stored $count" >>"$LEASEHOLD_KEY.log"
}

trap 'step; note stop; exit 0' TERM
step
note start
while :; do
    sleep 0.5
    step
done
