#!/usr/bin/env bash
# Unpacks six short natural clips from two Debian packages into FOLDER/train and FOLDER/eval. It installs nothing.
set -euo pipefail
if (($# != 1)) || [[ $1 == -* ]]; then
  echo "usage: real_backgrounds.sh FOLDER   (downloads 100 MB with apt-get; the clips are not the paper's)" >&2
  exit 2
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if ! (cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" opencv-doc python3-imageio); then
  echo "error: this needs Debian's apt-get. Run apt-get update, or give --background-dir clips of your own." >&2
  exit 1
fi
for package in "$work"/*.deb; do dpkg --extract "$package" "$work/files"; done

for clip in train/{vtest.avi,cup.mp4,cockatoo.mp4} eval/{box.mp4,tree.avi,realshort.mp4}; do
  found=$(find "$work/files" -type f -name "${clip#*/}*" -print -quit)
  [[ $found ]] || { echo "error: this release of the packages lacks ${clip#*/}. Debian 12 has it." >&2 && exit 1; }
  mkdir -p "$1/${clip%/*}"
  gzip --decompress --force --stdout "$found" >"$1/$clip" # --force passes on a file that is not compressed
done
for package in opencv-doc python3-imageio; do cp "$work/files/usr/share/doc/$package/copyright" "$1/$package.copyright"; done
echo "Wrote $1/train and $1/eval, with their licences beside them. These are not the paper's clips."
