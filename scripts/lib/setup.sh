# Sourced by the scripts: finds the repository, installs what is missing, and builds.
# shellcheck shell=bash

repo=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# What is installed without root goes here. libs/local-cluster looks in its bin/ too.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/upkeep
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:$cache/bin

# shellcheck source=scripts/lib/system-packages.sh
source "$repo/scripts/lib/system-packages.sh"
# shellcheck source=scripts/lib/user-packages.sh
source "$repo/scripts/lib/user-packages.sh"

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*" && exit 1; }
on_path() { command -v "$1" >/dev/null; }

have() {
    case $1 in
    cc) on_path cc && cc -E -include stdio.h - </dev/null &>/dev/null ;;
    postgres)
        { on_path initdb && on_path postgres; } ||
            compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
            compgen -G '/usr/pgsql-*/bin/initdb' >/dev/null
        ;;
    nats-server) on_path nats-server || [[ -x /usr/sbin/nats-server ]] ;;
    # Under root, apps run as `nobody`, who cannot reach a Python in root's home.
    python3) [[ -x /usr/bin/python3 ]] || { ((EUID != 0)) && on_path python3; } ;;
    libfaketime)
        compgen -G '/usr/lib*/faketime/libfaketimeMT.so.1' >/dev/null ||
            compgen -G '/usr/lib/*/faketime/libfaketimeMT.so.1' >/dev/null ||
            compgen -G "$unpacked/usr/lib/*/faketime/libfaketimeMT.so.1" >/dev/null
        ;;
    pip) pip_module --version &>/dev/null ;;
    venv) /usr/bin/python3 -c 'import ensurepip' &>/dev/null ;;
    *) on_path "$1" ;;
    esac
}

# need TOOL...: installs those that are missing.
need() {
    local tool missing=()
    for tool; do
        have "$tool" || missing+=("$tool")
    done
    ((${#missing[@]})) || return 0

    say "Installing: ${missing[*]}"
    if can_be_root; then
        install_for_system "${missing[@]}" >&2
    elif on_path apt-get; then
        install_for_user "${missing[@]}" >&2
    else
        die "install these as root, then try again: ${missing[*]}"
    fi
    for tool in "${missing[@]}"; do
        have "$tool" || die "$tool was installed, but does not work"
    done
}

need_cluster() {
    [[ $(uname -s) == Linux ]] ||
        die "the cluster needs Linux; on this system, run it with \`docker compose up\`"
    on_path cargo || die "cannot find cargo; install Rust with rustup"
    need cc postgres nats-server python3
}

# What the tests cause faults with. Only root can drop packets.
need_faults() {
    need libfaketime
    ((EUID != 0)) || need ip nft
}

# What the examples are built with. Neither works when it is only unpacked.
need_runtimes() {
    ! can_be_root || need venv npm
}

# The tests of containers say SKIPPED where there is no engine, which is not ours to install.
need_registry() {
    ! docker --host unix:///var/run/docker.sock version &>/dev/null || need docker-registry
}

# build_binary NAME [FLAG...]: builds the binary and prints its path. Cargo knows it best: the target
# folder can be moved by a variable or by any of several config files.
build_binary() {
    cargo build --manifest-path "$repo/Cargo.toml" "${@:2}" --locked --package "$1" \
        --message-format json-render-diagnostics |
        sed -n 's|.*"executable":"\([^"]*/'"$1"'\)".*|\1|p'
}

build_upkeep() { build_binary upkeep "$@"; }
build_release() { build_upkeep --release; }
