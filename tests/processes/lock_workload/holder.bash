# Adds one new element after another to the shared set, each by a read and a write.
# It trusts its lease entirely: all it does for safety is to send its token.

exec 3<>"/dev/tcp/127.0.0.1/$RESOURCE_PORT"

ask() {
    echo "$1 $LEASEHOLD_NAME $LEASEHOLD_TOKEN $2" >&3
    read -r verdict elements <&3 && [[ $verdict == ok ]]
}

while ask read && ask write "$elements $LEASEHOLD_TOKEN.$((++count))"; do
    sleep 0.05
done
exit 1
