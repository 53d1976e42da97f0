# Sourced by the scripts beside it: gets the Debian packages that they need.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
checkout=${here%/tests/system/guests}
build=$checkout/build/systems

# need PACKAGE...: installs those that are missing.
need() {
    local package missing=() sudo=()
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get -qq update >&2 || true  # some other repository may be the one that failed
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "${missing[@]}" >&2
}

# The address of the Debian mirror that apt uses.
mirror() {
    apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' 'Identifier: Packages' | sed -n 1p
}

# unpack FOLDER SUITE ARCHITECTURE PACKAGE...: unpacks packages and all that they depend on, unless that is done.
# apt has lists and a status of its own, and no package's scripts run, so the host gains no service or architecture.
unpack() {
    local folder=$1 suite=$2 architecture=$3 request="${*:2}" apt=$1.apt deb
    [[ $(cat "$folder/.unpacked" 2>/dev/null) != "$request" ]] || return 0
    [[ $(mirror) ]] || { ((EUID == 0)) && apt-get -qq update || sudo apt-get -qq update; } >&2
    rm -rf "$folder" "$apt"
    mkdir -p "$folder" "$apt"/{lists,archives}/partial
    touch "$apt/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(mirror) $suite main" >"$apt/sources.list"
    local options=(
        -qq -o Dir::Etc::SourceList="$apt/sources.list" -o Dir::Etc::SourceParts=- -o Dir::Cache="$apt"
        -o Dir::State::Lists="$apt/lists" -o Dir::State::Status="$apt/status" -o APT::Sandbox::User="$(id -un)"
        -o APT::Architecture="$architecture" -o APT::Architectures="$architecture"
    )
    apt-get "${options[@]}" update --error-on=any >&2
    apt-get "${options[@]}" install --download-only --no-install-recommends "${@:4}" >&2
    for deb in "$apt"/archives/*.deb; do dpkg-deb --extract "$deb" "$folder"; done
    rm -rf "$apt"
    echo "$request" >"$folder/.unpacked"
}
