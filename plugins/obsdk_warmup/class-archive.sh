#!/bin/sh
# Builds a class-data-sharing archive, and measures what it saves. Run it where the JVMs run, with their Java.
set -eu
[ $# -eq 3 ] || { echo "usage: $0 CLASS_LIST CLASS_PATH ARCHIVE" >&2; exit 2; }
list=$1 classpath=$2 archive=$3
java=${JAVA_HOME:+$JAVA_HOME/bin/}java
[ -s "$list" ] || { echo "$list: no such list; run a JVM once with -XX:DumpLoadedClassList=$list" >&2; exit 2; }

if ! said=$("$java" -Xshare:dump "-XX:SharedClassListFile=$list" "-XX:SharedArchiveFile=$archive" -cp "$classpath" 2>&1)
then
    printf '%s\n' "$said" | tail -n 5 >&2
    echo "$archive was not built. It needs Java 11 or later, and a class path whose jars come before any directory." >&2
    exit 2
fi

milliseconds() {
    "$java" -Xlog:disable "$@" -cp "$classpath:$(dirname "$0")/obsdk.jar" obsdk.warmup.LoadClasses "$list"
}
without='' with=''
for _ in 1 2 3; do
    without="$without $(milliseconds)"
    with="$with $(milliseconds -Xshare:on "-XX:SharedArchiveFile=$archive")"
done
median() { printf '%s\n' "$@" | sort -n | sed -n 2p; }
echo "Loading the listed classes takes $(median $without) ms without the archive and $(median $with) ms with it."
echo "Add to these JVMs' options: -XX:SharedArchiveFile=$archive"
