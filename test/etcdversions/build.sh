#!/usr/bin/env bash
# Builds the older etcd servers that this folder's tests run against, as
# .bin/etcd-3.5 and .bin/etcd-3.6. A server that is there already is kept.
set -euo pipefail

readonly versions=(v3.5.37 v3.6.18)
bin="$(cd "$(dirname "$0")/../.." && pwd)/.bin"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
mkdir -p "$bin"

for version in "${versions[@]}"; do
  release="${version#v}"
  server="$bin/etcd-${release%.*}"
  if [[ -x $server && $("$server" --version) == *"etcd Version: $release"$'\n'* ]]; then
    continue
  fi
  # `go install` refuses etcd's module for its replace directives, so each server
  # gets a module of its own.
  mkdir "$work/$version"
  cd "$work/$version"
  cat > main.go <<'GO'
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
GO
  printf 'module etcd\n\ngo 1.26\n\nrequire go.etcd.io/etcd/server/v3 %s\n' "$version" > go.mod
  GOWORK=off go build -mod=mod -o "$server" .
  echo "built $server"
done
