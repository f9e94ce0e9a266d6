# shellcheck shell=sh disable=SC2154,SC2034
# reach PATH links to the original in $_origin, unless the copy of the code has something at PATH.
reach() {
    [ -e "./$1" ] || [ -L "./$1" ] || [ ! -e "$_origin/$1" ] || { mkdir -p "$(dirname "./$1")" && ln -sn "$_origin/$1" "./$1"; }
}

is_small() {
    [ -z "$(find -H "$1" 2> /dev/null | sed -n "$((most_files + 1)){p;q;}")" ] &&
        [ "$(du -skH "$1" 2> /dev/null | sed 's/[^0-9].*//;q')" -le "$_most_kib" ]
}

# borrow PATH is as reach, but makes a copy. What is too large for that gets a link, and must not be written to.
# An absolute link at PATH names the original itself.
borrow() {
    case $_nl$_linked in *"$_nl./$1$_nl"* | *"$_nl./$1/"*) return 0 ;; esac
    original=$_origin/$1 parent=$1
    while [ "$parent" != "${parent%/*}" ]; do
        parent=${parent%/*}
        [ ! -L "./$parent" ] || return 0
    done
    if [ -L "./$1" ]; then
        original=$(readlink "./$1")
        case $original in "$_shared"/* | "$GPUYARD_OUTPUT" | [!/]*) return 0 ;; esac
    elif [ -e "./$1" ]; then
        return 0
    fi
    [ -e "$original" ] || return 0
    rm -f "./$1" && mkdir -p "./$(dirname "./$1")" || return
    if [ -e "$original/pyvenv.cfg" ] || [ -e "$original/conda-meta" ]; then
        ln -s "$original" "./$1"
    elif is_small "$original"; then
        cp -RHp "$original" "./$1"
    else
        ln -s "$original" "./$1" && _watched=$_watched./$1$_nl
    fi
}

# own_results PATH makes a folder that takes the place of the results for this trial, so that no other overwrites its
# files. Below a link, PATH would be everyone's.
own_results() {
    run_results=$GPUYARD_OUTPUT results=$1 room=$_most_kib parent=$1
    while [ "$parent" != "${parent%/*}" ]; do
        parent=${parent%/*}
        [ ! -L "./$parent" ] || results=$spare_results
    done
    { [ ! -L "./$results" ] || rm "./$results"; } && mkdir -p "./$results" && export GPUYARD_OUTPUT="$_own/$results"
}

# inherit PATH copies a file or folder of the run's results into the trial's. What is too large gets a link, as in borrow.
inherit() {
    [ -e "$1" ] || return 0
    # It is by this link that the copy is later told from a file that the trial wrote.
    [ -e "$_shared/$results" ] || (cd "$_shared" && mkdir -p "./$(dirname "./$results")" &&
        ln -sn "$run_results" "./$results") 2> /dev/null
    size=$(du -skH "$1" | sed 's/[^0-9].*//;q')
    if [ "$size" -le "$room" ]; then
        room=$((room - size)) && cp -RHp "$1" "./$results/"
    else
        ln -s "$1" "./$results/" && _watched=$_watched./$results/${1##*/}$_nl
    fi
}

# Prints a line for each file in the trials' own results PATH: that folder below the run's results, a tab, and the file.
list_own_results() {
    for kept in ./*/workdir ./*/*/workdir ./*/*/*/workdir; do
        [ "$kept" != ./post_processing/workdir ] || continue
        [ -d "$kept/$1" ] && own=$kept/$1 || own=$kept/$spare_results
        [ ! -d "$own" ] || (cd "$own" && find . -type f) | while IFS= read -r path; do
            printf '%s\t%s\n' "${own#./}" "${path#./}"
        done
    done
}

# make_room PATH FILE sets aside an earlier attempt's version of FILE at PATH. It fails if PATH is to stay as it is.
make_room() {
    [ -e "./$1" ] || return 0
    case /$1 in /run_id | /experiment.json | /experiment_config.yaml | */exit_status | */output.log) return 1 ;; esac
    [ -f "./$1" ] && ! cmp -s "./$1" "./$2" && mv -f "./$1" "./$1.previous"
}

# gather PATH links each file that only one trial wrote in its own results into the run's, where post-processing expects
# it. It fails the step if trials have changed a file that pre-processing left there, which would pass for theirs.
gather() {
    (
        cd "$GPUYARD_OUTPUT" && tab=$(printf '\t') || exit
        # After the last file comes an empty line.
        { list_own_results "$1" | LC_ALL=C sort -t "$tab" -k 2; echo; } | {
            last='' only=''
            while IFS=$tab read -r own path; do
                # shellcheck disable=SC3013
                if [ -f "./$path" ] && [ ! -L "./$path" ] && [ -e pre_processing/exit_status ] &&
                    [ ! "./$path" -nt pre_processing/exit_status ] && ! cmp -s "./$path" "./$own/$path"; then
                    echo "gpuyard: error: trials changed their own copies of $path, such as $own/$path, and not the one" \
                        "that post-processing would read. Write another file, or list the experiment_dir in shared_paths."
                    exit 1
                fi
                [ "$path" != "$last" ] || { only=''; continue; }
                if [ -n "$only" ] && [ -f "./$only/$last" ] && make_room "$last" "$only/$last"; then
                    up=$(printf %s "$last" | sed 's|[^/]*$||; s|[^/]*/|../|g')
                    mkdir -p "$(dirname "./$last")" && ln -sf "./$up$only/$last" "./$last" || exit
                fi
                last=$path only=$own
            done
        }
    ) > "$folder/output.log" 2>&1 && return
    cat "$folder/output.log" >&2
    echo 1 > "$folder/exit_status" && echo "$GPUYARD_RUN_ID" > "$folder/.ended_in"
    exit 1
}

# Other tasks do the same at the same time, so a file appears whole or not at all.
publish() {
    cp "$GPUYARD_FILES/$1" "$folder/.$1" && mv -f "$folder/.$1" "$GPUYARD_OUTPUT/$1"
}

begin() {
    folder=$GPUYARD_OUTPUT/$1
    mkdir -p "$folder" && rm -f "$folder/exit_status" || exit
    [ ! -e "$folder/output.log" ] || mv -f "$folder/output.log" "$folder/output.log.previous" || exit
    if [ -e "$GPUYARD_FILES/experiment.json" ] && [ "$(cat "$GPUYARD_OUTPUT/run_id" 2> /dev/null)" != "$GPUYARD_RUN_ID" ]; then
        publish experiment.json && publish experiment_config.yaml || exit
        echo "$GPUYARD_RUN_ID" > "$folder/.run_id" && mv -f "$folder/.run_id" "$GPUYARD_OUTPUT/run_id" || exit
    fi
}

# Runs a command, and keeps what it prints and how it ends in $folder.
record() {
    pipes=$(mktemp -d) && mkfifo "$pipes/all" "$pipes/out" "$pipes/err" || exit
    # The copiers outlast a signal to the whole job, so that a script can still speak while it saves its work.
    (trap '' TERM HUP USR1 USR2; exec tee "$folder/output.log") < "$pipes/all" &
    last=$! copiers=$!
    exec 4> "$pipes/all" 5>&4 6>&4
    if [ -n "$log_file" ]; then
        (trap '' TERM HUP USR1 USR2; exec tee "$folder/$log_file") < "$pipes/out" >&4 5>&- 6>&- &
        copiers="$copiers $!"
        exec 5> "$pipes/out"
    fi
    if [ -n "$err_file" ]; then
        (trap '' TERM HUP USR1 USR2; exec tee "$folder/$err_file") < "$pipes/err" >&4 5>&- 6>&- &
        copiers="$copiers $!"
        exec 6> "$pipes/err"
    fi
    rm -rf "$pipes"
    supervise sh -c 'exec "$@" >&5 2>&6 4>&- 5>&- 6>&-' sh "$@"
    # Pre-processing works in the shared copy, and has just added to it.
    if [ -n "${_own:-}" ]; then leave_own_folder; else rm -f "$_plan" && make_plan; fi >&5 2>&6 ||
        [ "$code" -ne 0 ] || code=1
    exec 4>&- 5>&- 6>&-
    # A script that was told to stop has not finished, whatever it says.
    [ "$code" -ne 0 ] || code=${stopped:-0}
    # A process that the script left behind would keep the copiers, and so the job, from ever ending.
    # shellcheck disable=SC2086
    (trap 'kill $!; exit' TERM; sleep 20 & wait $! && kill -KILL $copiers) > /dev/null 2>&1 &
    guard=$!
    await "$last"
    copied=$?
    kill "$guard" 2> /dev/null
    if [ "$copied" -eq 1 ] && [ "$code" -eq 0 ]; then
        echo "gpuyard: the output could not be kept in $folder." >&2
        code=1
    fi
    echo "$code" > "$folder/exit_status" && echo "$GPUYARD_RUN_ID" > "$folder/.ended_in" || exit
    exit "$code"
}

python=python
command -v python > /dev/null || python=python3
