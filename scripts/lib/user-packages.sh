# Installs tools into the cache folder, with no need for root.
# shellcheck shell=bash

unpacked=${cache:?}/debian

# wrap NAME COMMAND...: puts NAME on PATH, as a script that becomes COMMAND.
wrap() {
    local script=$cache/bin/$1
    mkdir -p "$cache/bin"
    printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${@:2}")" >"$script.$$"
    chmod +x "$script.$$"
    mv "$script.$$" "$script"
}

# wrap_unpacked NAME PROGRAM [ARG...]: the same, for a program that needs the unpacked libraries.
wrap_unpacked() {
    local triplet
    triplet=$(uname -m)-linux-gnu
    wrap "$1" env "LD_LIBRARY_PATH=$unpacked/usr/lib/$triplet:$unpacked/lib/$triplet" "${@:2}"
}

install_for_user() {
    local packages tool program
    mapfile -t packages < <(packages_of apt "$@")
    unpack_debs "${packages[@]}"
    for tool; do
        case $tool in
        cc) wrap_compiler ;;
        postgres)
            [[ -e /usr/share/zoneinfo/UTC ]] || die "Postgres needs tzdata, which only root can install"
            for program in "$unpacked"/usr/lib/postgresql/*/bin/{initdb,pg_dump,postgres,psql}; do
                wrap_unpacked "${program##*/}" "$program"
            done
            ;;
        chromium) # Its launcher would look for it in /usr, and it cannot run without a font.
            echo "<fontconfig><dir>$unpacked/usr/share/fonts</dir><dir>/usr/share/fonts</dir></fontconfig>" \
                >"$unpacked/fonts.conf"
            wrap_unpacked chromium "FONTCONFIG_FILE=$unpacked/fonts.conf" "$unpacked/usr/lib/chromium/chromium"
            ;;
        libfaketime) ;; # The tests find it.
        pip) ;; # pip_module finds it.
        *)
            program=$(PATH=$unpacked/usr/bin:$unpacked/usr/sbin:$unpacked/bin type -P "$tool")
            wrap_unpacked "$tool" "$program"
            ;;
        esac
    done
}

# Has apt fetch the packages and whatever they need that the system lacks, and unpacks them all.
unpack_debs() {
    local state=$cache/apt deb
    mkdir -p "$state/lists/partial" "$state/archives/partial" "$unpacked"
    cat >"$state/apt.conf" <<CONF
Dir::State::Lists "$state/lists";
Dir::Cache "$state";
Debug::NoLocking "true";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
CONF
    apt-get -qq -c "$state/apt.conf" update || true
    apt-get -qq -c "$state/apt.conf" install --download-only --no-install-recommends "$@"
    for deb in "$state"/archives/*.deb; do
        # A newer C library would not match the system's loader.
        [[ $deb == */libc6_* ]] || dpkg-deb --extract "$deb" "$unpacked"
        rm "$deb"
    done
}

# GCC finds its own parts wherever it is, but has to be told where the C library went.
wrap_compiler() {
    local triplet usr=$unpacked/usr tool
    triplet=$(uname -m)-linux-gnu
    if [[ -e $usr/lib/$triplet/libc.so ]]; then
        sed -i "s| /usr/lib/$triplet/libc_nonshared.a| \"$usr/lib/$triplet/libc_nonshared.a\"|" \
            "$usr/lib/$triplet/libc.so"
    fi
    for tool in ar as ld; do
        on_path "$tool" || wrap_unpacked "$tool" "$usr/bin/$tool"
    done
    wrap_unpacked cc "$(PATH=$usr/bin:$PATH type -P gcc)" -B "$usr/lib/$triplet" \
        -idirafter "$usr/include/$triplet" -idirafter "$usr/include"
}

pip_module() {
    PYTHONPATH=$unpacked/usr/lib/python3/dist-packages python3 -m pip "$@"
}

# pip_tool NAME REQUIREMENT [MODULE]: makes $cache/bin/NAME run that version of a Python tool.
pip_tool() {
    local home
    need python3
    home=$cache/python/$(python3 -c 'import sys; print(sys.implementation.cache_tag)')/$2
    if [[ ! -d $home ]]; then
        need pip
        say "Installing: $2"
        PIP_ROOT_USER_ACTION=ignore pip_module install --quiet --target "$home.$$" "$2" >&2
        mv "$home.$$" "$home"
    fi
    wrap "$1" env "PYTHONPATH=$home" python3 -m "${3:-$1}"
}

# conda_tool NAME PACKAGE=VERSION: makes $cache/bin/NAME run that program from conda-forge.
conda_tool() {
    local home=$cache/conda/${2/=/-}
    if [[ ! -x $home/bin/$1 ]]; then
        on_path micromamba || die "$2 comes from conda-forge; install micromamba, then try again"
        say "Installing: $2"
        micromamba create --quiet --yes --prefix "$home" --override-channels --channel conda-forge "$2" >&2
    fi
    wrap "$1" env "CONDA_PREFIX=$home" "PATH=$home/bin:$PATH" "$home/bin/$1"
}

# node_tool NAME NPM_PACKAGE VERSION: the same, from conda-forge where micromamba is, or else from npm.
node_tool() {
    local home=$cache/npm/$1-$3
    if on_path micromamba; then
        conda_tool "$1" "${2##*/}=$3"
        return
    fi
    if [[ ! -x $home/node_modules/.bin/$1 ]]; then
        need npm
        say "Installing: $2@$3"
        npm install --silent --ignore-scripts --prefix "$home" "$2@$3" >&2
    fi
    wrap "$1" "$home/node_modules/.bin/$1"
}
