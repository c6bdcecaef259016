#!/usr/bin/env bash
# Unpacks Debian's node-pg, and the types of Node that are in its nodejs, for the tests. apt can
# install neither beside a Node that is newer than Debian's own.
set -euo pipefail
readonly target=/usr/local/share/nodejs
[[ -d $target/pg && -d $target/@types/node ]] && exit

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod a+rwx "$work" # apt downloads as a user of its own.
cd "$work"
apt-get update -qq
apt-get download -qq node-pg "nodejs=$(apt-cache madison nodejs | awk '/dfsg/ && !found++ { print $3 }')"
for package in ./*.deb; do dpkg-deb --extract "$package" root; done
mkdir -p "$target"
cp -R root/usr/share/nodejs/. "$target"
