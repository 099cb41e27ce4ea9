#!/usr/bin/env bash
# Apache Kafka, Kafka Connect and Debezium, as one directory of jars.
set -euo pipefail
# shellcheck source=.ci/lib.sh
. "$(dirname "$0")/../lib.sh"

command -v java >/dev/null || apt_install default-jre-headless
command -v mvn >/dev/null || apt_install maven

pom=internal/testkafka/pom.xml jars=$SEMEL_TOOLS/kafka
if ! cmp -s "$pom" "$jars/pom.xml"; then
  rm -rf "$jars"
  mvn -B -q -f "$pom" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory="$jars"
  cp "$pom" "$jars"
fi
