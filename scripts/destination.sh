#!/bin/sh
# shellcheck disable=SC2034
# Sourced by install and uninstall: where $DESTDIR and $PREFIX point.

fail() {
    printf 'ferrule: %s\n' "$1" >&2
    exit 1
}

# Not every shell expands the tilde in `make PREFIX=~/x`.
case $PREFIX in
\~ | \~/*) PREFIX=$HOME${PREFIX#\~} ;;
esac
case $PREFIX in
*[:\;]*) fail "the dynamic loader cannot use PREFIX=$PREFIX; choose one with no colon or semicolon" ;;
/*) ;;
*) fail "PREFIX=$PREFIX is not an absolute path; give one such as /usr/local" ;;
esac

destination=${DESTDIR:-}$PREFIX
# Lists the installed files, relative to the prefix.
manifest=lib/ferrule/installed-files
