#!/usr/bin/env bats
# make install, dist and deb, the completions that they bring, and the check of the layering.

bats_require_minimum_version 1.5.0
load ../helpers

SOURCE=$(cd "$TESTS/.." && pwd)

# The tools under test are packaged as they are.
make_here() {
    [[ ! ${TRAINPIPE_SANITIZED:-} ]] || skip "the sanitized build is not one to install"
    MAKEFLAGS='' make -s -C "$SOURCE" -o all MAKE='make -o all' BUILD="${TOOLS%/bin}" "$@"
}

# runs_demo PREFIX: with nothing of the source or the build on PATH.
runs_demo() {
    PATH=$1/bin:/usr/bin:/bin "$1/share/trainpipe/examples/demo" demo >/dev/null
    tensor-cat --check demo/shard[0-3].tps
}

@test "an installed trainpipe runs the main job and finds its modules; uninstall leaves no file" {
    umask 077
    make_here install DESTDIR="$PWD/a root" PREFIX=/opt/t
    prefix="$PWD/a root/opt/t"
    runs_demo "$prefix"
    prints /dev/null find "$prefix" -mindepth 1 ! -perm -004
    same "$(cd "$prefix/share/man" && basename -a man?/* | sort)" "$(basename -a "$SOURCE"/man/*.[1-9] | sort)"
    test -f "$prefix/share/man/man1/cp-shard.1" -a -f "$prefix/share/trainpipe/python/pyproject.toml"
    diff -r -x __pycache__ -x results "$SOURCE/man/examples/tiny" "$prefix/share/trainpipe/examples/tiny"
    [[ ! -e $TOOLS/../lib/trainpipe/mpi.so ]] || gives .step 40 "$prefix/bin/tev-stat" --mpi "$prefix/share/trainpipe/examples/tiny/checkpoint-40"
    printf 'PAR1\25\0' >a.parquet
    ends 1 "pip install '/.*/a root/opt/t/share/trainpipe/python.arrow.'" \
        env PATH=/nowhere "$prefix/bin/tensor-cat" a.parquet
    touch "$prefix/share/trainpipe/own"
    make_here uninstall DESTDIR="$PWD/a root" PREFIX=/opt/t
    same "$(find "a root" -type f)" "a root/opt/t/share/trainpipe/own"
}

@test "a tilde in PREFIX is the home folder" {
    # shellcheck disable=SC2088
    HOME=$PWD make_here install 'PREFIX=~/my tools'
    test -x 'my tools/bin/cp-shard'
}

@test "the Debian package names its libraries, and runs the main job" {
    if ldd "$TOOLS/val-eval" | grep '=> /' | grep -qvE '=> (/usr)?/lib'; then
        skip "the tools link libraries that are not Debian's"
    fi
    make_here deb PACKAGES="$PWD/my debs"
    cd "my debs"
    depends=$(dpkg-deb --field trainpipe_*.deb Depends)
    [[ $depends == *libdnnl* && $depends == *libzstd* && $depends != *mpi* ]]
    dpkg-deb --extract trainpipe_*.deb root
    runs_demo "$PWD/root/usr"
    test -f root/usr/share/man/man7/trainpipe.7.gz -a -f root/usr/share/zsh/vendor-completions/_cp-shard
}

@test "the tarball holds the whole source, under the version of the tools and the Python package" {
    make_here dist PACKAGES="$PWD"
    read -r _ _ version _ < <(tensor-cat --version)
    tar -xf "trainpipe-${version%,}.tar.gz"
    for name in .ci Makefile README.md cmd lib man tests; do
        diff -r -x __pycache__ -x '.*_cache' -x .venv -x results "$SOURCE/$name" "trainpipe-${version%,}/$name"
    done
    grep -qx "__version__ = \"${version%,}\"" "$SOURCE/lib/python/trainpipe/__init__.py"
}

# offers WORD...: what bash's script offers for the last of those words, as readline divides them.
offers() {
    bash -c 'source <("$1" --completion bash)
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        compopt() { echo no files; }
        "_$1" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}"' bash "$@" | paste -sd ' '
}

@test "bash completes options and their choices, and leaves files to the shell" {
    same "$(offers pack-collate --max-t)" --max-tokens
    same "$(offers pack-collate --strategy '')" 'no files greedy fill best-fit'
    same "$(offers cp-shard --mode = s)" 'no files striped'
    same "$(offers cp-shard --cp-size '')" 'no files '
    same "$(offers val-eval --device c)" 'no files cpu cuda'
    gives . '' offers val-eval --model ''
    gives . '' offers val-eval --log ''
}

@test "zsh completes options and their choices, at a terminal" {
    mkdir functions
    for tool in "$TOOLS"/*; do
        "$tool" --completion zsh >"functions/_${tool##*/}"
        zsh -n "functions/_${tool##*/}"
    done
    touch batches.tps
    # shellcheck disable=SC2016
    timeout 60 zsh -fc 'zmodload zsh/zpty; zpty shell zsh -fi
        zpty -w shell "fpath+=($PWD/functions); autoload compinit; compinit -u -D"
        zpty -w shell "val-eval() { print -r -- \$@ >typed; exit }"
        zpty -w shell "val-eval --per-d	--prot	lm	--inp	a=bat	bat	"
        zpty -r shell >/dev/null; true'
    same "$(<typed)" '--per-document --protocol=lm-eval --input=a=batches.tps batches.tps'
}

@test "the layering check names each kind of breach" {
    mkdir -p lib/{batch,io,new}
    printf '#include "record/record.h"\n#include "io/sink.h"\n' >lib/batch/a.c
    printf '#include "run/run.h"\n#include "../cli/cli.h"\n    exit(1);\nsnprintf(a);\n' >lib/io/a.c
    echo >lib/new/a.c
    run -1 "$SOURCE/tests/layers" lib/*/a.c
    same "$(cut -d: -f1,2 <<<"$output" | paste -sd ' ')" \
        'lib/batch/a.c:2 lib/io/a.c:1 lib/io/a.c:2 lib/io/a.c:3 lib/new/a.c:1'
}

@test "the layering check finds a circle of includes, where a .c file and its header are one" {
    mkdir -p lib/io
    printf '#include "io/a.h"\n#include "io/b.h"\n' >lib/io/a.c
    echo '#include "io/c.h"' >lib/io/b.h
    "$SOURCE/tests/layers" lib/io/*
    echo '#include "io/a.h"' >lib/io/c.c
    run -1 "$SOURCE/tests/layers" lib/io/*
    same "$output" 'lib/io/c.c:1: a circle of includes: io/a -> io/b -> io/c -> io/a'
}

@test "an nvcc older than 11.8 leaves the CUDA module out, and make says so" {
    for release in 11.7 11.8; do
        printf '#!/bin/sh\necho "Cuda compilation tools, release %s, V%s.0"\n' $release $release >nvcc
        chmod +x nvcc
        MAKEFLAGS='' make -n -C "$SOURCE" BUILD="$PWD/build" NVCC="$PWD/nvcc" >$release
    done
    grep 'needs nvcc 11.8' 11.7
    if grep cuda.so 11.7; then false; fi
    grep cuda.so 11.8
    if grep -e 'needs nvcc' -e sm_90a 11.8; then false; fi
}
