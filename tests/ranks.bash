# For the .bats files that start MPI jobs.

# ranks N COMMAND...
ranks() {
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 \
        PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_btl=self,vader OMPI_MCA_pml=ob1 \
        ASAN_OPTIONS=exitcode=99:detect_leaks=0 timeout 120 mpirun -n "$@" </dev/null
}

needs_mpi() {
    [[ $(command -v mpirun) && -e $TOOLS/../lib/trainpipe/mpi.so ]] || skip "MPI is not installed"
}

# alike WANT GOT: two files of reports are not empty, and equal but for TOLERANCE (1e-6).
alike() {
    jq -ne --argjson tolerance "${TOLERANCE:-1e-6}" --slurpfile want "$1" --slurpfile got "$2" '
        def near($x): . == $x or (type == "number" and (. - $x | fabs) <= $tolerance * ([fabs, 1] | max));
        ($want | length > 0) and ($want | [paths]) == ($got | [paths])
        and all($want | paths(scalars); . as $p | $want | getpath($p) | near($got | getpath($p)))' >/dev/null ||
        { diff "$1" "$2" | head -n 4 && false; }
}

# on LAYOUTS TOOL ARGUMENT...: each layout, such as "4 --pp-size 2", reports as the file want has it.
on() {
    local layout layouts
    IFS=, read -ra layouts <<<"$1"
    for layout in "${layouts[@]}"; do
        echo "layout $layout"
        read -ra layout <<<"$layout"
        ranks "${layout[0]}" "$2" --mpi "${layout[@]:1}" "${@:3}" >got
        alike want got
    done
}

# texts N: documents that the tiny models take, some longer than their context.
texts() {
    documents "$1" | jq -c '.input_ids |= [0] + map(. % 60) | .bytes = (.input_ids | length)'
}
