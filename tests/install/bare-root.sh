#!/usr/bin/env bash
# Tries the README's two commands in a new Debian system that has only git and make, and then the .deb in one that has
# nothing. It takes the last commit. Usage, as root and from the top folder: bare-root.sh NEW_FOLDER [SUITE [MIRROR]]
#
# The systems get no variable of this one's, except a copy of the certificates in SSL_CERT_FILE, if that is set.
set -euo pipefail

mkdir "$1"
folder=$(realpath "$1")
debootstrap --variant=minbase "${2:-bookworm}" "$folder/source" ${3:+"$3"} >"$folder/debootstrap.log"
if [ -n "${SSL_CERT_FILE:-}" ]; then cp "$SSL_CERT_FILE" "$folder/source/certificates"; fi
cp -a "$folder/source" "$folder/package"

# inside SYSTEM COMMANDS. The mounts, and any process that is left, end with the commands.
inside() {
    echo "== $1: $2"
    # shellcheck disable=SC2016 # the inner shell expands them
    env -i PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin HOME=/root DEBIAN_FRONTEND=noninteractive \
        ${SSL_CERT_FILE:+SSL_CERT_FILE=/certificates} unshare --mount --pid --fork --kill-child sh -ec '
        mount -t proc proc "$0/proc"
        mount -t sysfs -o ro sysfs "$0/sys"
        mount -t devpts -o newinstance devpts "$0/dev/pts"
        chroot "$0" sh -ec "$1"' "$folder/$1" "$2"
}

git clone --quiet . "$folder/source/wick"
inside source 'apt-get update -qq; apt-get install -y -qq --no-install-recommends git make >/dev/null'
inside source 'cd wick; make run'
inside source 'cd wick; make test'

# shellcheck disable=SC2016
inside source 'cd wick; make install deb; cc tests/install/user/story.c $(pkg-config --cflags --libs wick-models)
    ./a.out HuggingFaceTB/SmolLM2-135M-Instruct "Once upon a time"'

cp "$folder"/source/wick/build/wick_*.deb "$folder/package/wick.deb"
inside package 'apt-get update -qq; apt-get install -y -qq --no-install-recommends /wick.deb >/dev/null
    wick generate --prompt "Once upon a time" --max-tokens 20'
echo "== passed"
