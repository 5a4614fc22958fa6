#!/bin/sh
# cm_pair.sh LIBRARY SERVER CLIENT: runs two command lines that meet through librdmacm, and fails
# if either does. LIBRARY is listening.c. The server's output goes to standard error.
set -u
log=$(mktemp)
trap 'cat "$log" >&2; rm "$log"' EXIT

# shellcheck disable=SC2086
LD_PRELOAD="${LD_PRELOAD:-}:$1" $2 >"$log" 2>&1 &
server=$!
until grep -q 'listening.c: ready' "$log"; do
    kill -0 $server || exit 1
    sleep 0.02
done
# shellcheck disable=SC2086
LD_PRELOAD="${LD_PRELOAD:-}:$1" $3 || {
    kill $server
    exit 1
}
# The server of an older cmtime never ends.
case $2 in cmtime*) kill $server || wait $server ;; *) wait $server ;; esac
