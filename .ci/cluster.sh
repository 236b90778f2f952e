# What the topics that run clusters share. A topic sources this, installs any tools in `prepare`, and calls `isolate`.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

# Starts the topic again in a network of its own and an empty folder, with `oarlock` on the path and clicks.csv at hand.
isolate() {
    if [[ -z ${scratch:-} ]]; then
        ! declare -F prepare >/dev/null || prepare
        [[ -n ${OARLOCK:-} ]] || cargo build -p oarlock
        scratch=$(mktemp -d)
        trap 'rm -rf "$scratch"' EXIT
        mkdir "$scratch/bin"
        cp "${OARLOCK:-${CARGO_TARGET_DIR:-target}/debug/oarlock}" "$scratch/bin/oarlock"
        export scratch root=$PWD
        PATH=$scratch/bin:$PATH .ci/isolated timeout 900 "$0"
        exit
    fi
    cd "$scratch"
    trap '(($? == 0)) || tail -n 15 "$scratch"/*.log >&2' EXIT
    awk 'BEGIN {
        srand(1)
        print "click,user,ad"
        for (row = 0; row < 12000; row++) {
            user = int(rand() * 500); ad = int(rand() * 40)
            print (rand() < 0.1 + 0.1 * (user % 3) + 0.1 * (ad % 4)) ",u" user ",a" ad
        }
    }' >clicks.csv
}

job=(clicks.csv --model fm --batch-size 600 --lanes 3 --epochs 12)
# The same model, from a job that lasts long enough to be disturbed.
slow_job=("${job[@]}" --checkpoint-every 30 --pipe-command 'sleep 1; cat')

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# Waits for a command to succeed.
await() {
    local deadline=$((SECONDS + 180))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "this did not come true in time: $*"
        sleep 0.2
    done
}

field() { grep -oP "\"$1\":\"?\\K\\w+" | sed -n 1p; }

has_commit() { (($(oarlock inspect "$1" --json | field steps) > 0)); }

# matches MODEL WHAT: the model is finished, and is the one that a single process makes of `job`.
matches() {
    [[ -d alone ]] || oarlock train "${job[@]}" --out alone >alone.log 2>&1
    local digest
    digest=$(oarlock inspect "$1" --json | field digest)
    [[ $(oarlock inspect "$1" --json | field finished) == true ]] || fail "$2: the model is not finished"
    [[ $digest == "$(oarlock inspect alone --json | field digest)" ]] || fail "$2: the digest differs"
    echo "ok: $2 gives $digest, as one process does"
}

# Makes this text the topic's /etc/hosts.
set_hosts() {
    printf '127.0.0.1 localhost\n%b\n' "$1" >"$scratch/hosts"
    mountpoint -q /etc/hosts && [[ /etc/hosts -ef $scratch/hosts ]] || mount --bind "$scratch/hosts" /etc/hosts
}
