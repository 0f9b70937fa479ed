#!/usr/bin/env bash
# Unpacks Debian's arm64 Python, and the arm64 wheels that mpsarray needs, into the folder $1.
# It uses this system's own package sources, and needs no root. $2 is a Python that has pip.
set -euo pipefail
mkdir -p "$1"/apt/{lists,archives}/partial
root=$(realpath "$1")
touch "$root/apt/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
  -o "Dir::State=$root/apt" -o "Dir::State::status=$root/apt/status" -o "Dir::Cache=$root/apt")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
for package in "$root"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
[ -e "$root/lib" ] || ln -s usr/lib "$root/lib"

version=$(readlink "$root/usr/bin/python3")
"$2" -m pip install --quiet --upgrade --no-compile --target "$root/wheels" --only-binary :all: \
  --python-version "${version#python}" \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 . tqdm
rm -r "$root"/wheels/mpsarray*
