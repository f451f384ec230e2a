#!/bin/bash
# Unpacks the distribution's ufw and firewalld, and what they lack here, into the folder $1.
# They are not installed, since that would start them on this machine.
set -euo pipefail

exec 9>"$1.lock"
flock 9
[ ! -d "$1" ] || exit 0
rm -rf "$1.new"
mkdir -p "$1.new/packages" "$1.new/usr" "$1.new/etc"
cd "$1.new/packages"

apt-cache show firewalld >/dev/null 2>&1 || apt-get update -qq
# Root needs no polkit, which would bring systemd.
mapfile -t missing < <(apt-get install --simulate --no-install-recommends ufw firewalld dbus-daemon |
  awk '$1 == "Inst" && $2 !~ /polkit|policykit|pkexec|systemd/ { print $2 }')
apt-get download -qq -o APT::Sandbox::User=root ufw firewalld "${missing[@]}"
for package in *.deb; do dpkg -x "$package" ..; done
cd ..
for folder in bin sbin lib; do
  [ ! -d $folder ] || cp -a $folder usr/
done
mv "$1.new" "$1"
