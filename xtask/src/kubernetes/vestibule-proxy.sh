#!/bin/sh
# The real proxy, in simulation. The one that serves leaves its process id.
case $1 in --*) echo $$ >proxy.pid ;; esac
exec "$PROGRAMS/vestibule-proxy" "$@" --simulate "$SIMULATION"
