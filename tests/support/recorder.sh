# shellcheck shell=sh
# How each child of a test's worker begins. journal.rs reads what it notes.

note() {
    read -r now _ </proc/uptime
    echo "$1 $LEASEHOLD_KEY $LEASEHOLD_TOKEN $LEASEHOLD_NAME $PPID $now" >>journal
}

# Every descendant inherits this lock, and the kernel frees it only when the last of them is gone.
exec 9>"$LEASEHOLD_KEY.lock"
flock --nonblock 9 || note overlap

