# Installs tools with the system's package manager.
# shellcheck shell=bash

can_be_root() {
    ((EUID == 0)) && return
    on_path sudo || return
    sudo -n true 2>/dev/null && return
    [[ -t 0 ]] && sudo -v
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# packages_of MANAGER TOOL...: prints one package a line.
packages_of() {
    local manager=$1 tool
    for tool in "${@:2}"; do
        case $manager:$tool in
        apt:cc) printf '%s\n' gcc libc6-dev ;;
        dnf:cc) printf '%s\n' gcc glibc-static ;;
        apt:postgres) echo postgresql ;;
        dnf:postgres) echo postgresql-server ;;
        apt:psql) echo postgresql-client ;;
        dnf:psql) echo postgresql ;;
        *:promtool) echo prometheus ;;
        apt:chromedriver) echo chromium-driver ;;
        apt:ip) echo iproute2 ;;
        dnf:ip) echo iproute ;;
        *:nft) echo nftables ;;
        apt:pgrep) echo procps ;;
        *:systemd-analyze) echo systemd ;;
        dnf:shellcheck) echo ShellCheck ;;
        *:pip) echo python3-pip ;;
        apt:venv) echo python3-venv ;;
        dnf:venv) echo python3 ;;
        *) echo "$tool" ;;
        esac
    done
}

install_for_system() {
    local packages
    if on_path apt-get; then
        mapfile -t packages < <(packages_of apt "$@")
        apt_install_without_services "${packages[@]}"
    elif on_path dnf; then
        mapfile -t packages < <(packages_of dnf "$@")
        as_root dnf install --assumeyes "${packages[@]}"
    else
        die "install these with your package manager, then try again: $*"
    fi
}

# Debian starts a server as it installs it, and again at every boot. We only want the programs.
# The body is a subshell, so that its trap undoes the overrides however it ends.
apt_install_without_services() (
    overrides=()
    trap 'as_root rm -f "${overrides[@]}"' EXIT
    override() {
        [[ -e $1 ]] && return
        overrides+=("$1")
        printf '%b\n' "$2" | as_root install -D /dev/stdin "$1"
    }
    override /usr/sbin/policy-rc.d '#!/bin/sh\nexit 101'
    if [[ " $* " == *" postgresql "* ]]; then
        override /etc/postgresql-common/createcluster.d/upkeep.conf 'create_main_cluster = false'
    fi

    # One unreachable source is no reason to give up on the others.
    as_root apt-get -qq update || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=120 install --no-install-recommends "$@"

    for server in docker-registry nats-server prometheus; do
        if [[ " $* " == *" $server "* ]]; then
            as_root env DPKG_MAINTSCRIPT_PACKAGE=$server deb-systemd-helper disable $server.service
        fi
    done
)
