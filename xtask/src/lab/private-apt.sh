#!/bin/sh
# Runs before each script that fetches from Debian. Their apt has a state of its own, in a scratch
# folder beside their output, so the system's stays as it is.
set -eu

work=$(mktemp -d "$1.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

# shellcheck disable=SC2016 # apt expands $(REPO_URI)
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | head -n 1)
mkdir -p lists/partial
use_source() { # TYPE SUITE
    echo "$1 $mirror $2 main" >sources.list
}
private_apt() {
    apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)" "$@"
}
