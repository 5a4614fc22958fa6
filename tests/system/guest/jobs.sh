# shellcheck shell=sh
# Functions for the script that runs the jobs. Job N leaves N.stdout, N.stderr and N.status.

# job N SECONDS COMMAND...
job() {
    number=$1 limit=$2
    shift 2
    # Writing each line to the host would slow the programs down.
    timeout --kill-after=10 "$limit" "$@" </dev/null >"/run/$number.stdout" 2>"/run/$number.stderr"
    echo $? >"/run/$number.status"
    cp "/run/$number".* /run/jobs
}

# wait_for_server N PORT, with the port in four hexadecimal digits.
wait_for_server() {
    until [ -e "/run/$1.status" ] || grep -qs ":$2 [0:]* 0A" /proc/net/tcp /proc/net/tcp6; do
        sleep 0.05
    done
}
