# shellcheck shell=sh disable=SC2016
# Tells the files that a job has made or changed in its copy of the code. Checksums decide, since clocks differ.
#   list CODE                        prints the checksums of all files
#   sent CODE                        the same, of the ./PATHs on standard input, each of which ends with a NUL
#   feed CODE SUMS START COMMAND...  gives COMMAND such a list, of the files below START that are not as SUMS has them
#   save CODE SUMS DEST              copies those files to DEST
# SUMS and DEST are absolute paths.
export LC_ALL=C
_newline='
'
# What Python and its tools leave can be made again.
_find() {
    find "$_start" \( -name __pycache__ -o -name .cache -o -name .hypothesis -o -name .mypy_cache -o -name .nox \
        -o -name .pytest_cache -o -name .ruff_cache -o -name .tox -o -name .venv -o -name site-packages \
        -o -path './.gpuyard/*' ! -path ./.gpuyard/tasks ! -path './.gpuyard/tasks/*' \) -prune \
        -o \( -type f -o -type l \) "$@"
}
# Each line has two words and the path. Debian's busybox has no cksum.
_checksums() {
    command -v cksum > /dev/null && _program='cksum' || _program='md5sum'
    xargs -0 sh -c '[ $# = 0 ] || {
        find "$@" -prune -type f -exec "$0" {} +
        find "$@" -prune -type l -exec printf "link 0 %s\n" {} +; }' "$_program"
}
# _having 1|0 WORDS: the lines that SUMS has, or lacks, once its own have lost their first WORDS words.
# A task that was killed has left its own copy of the code below .gpuyard/tasks.
_having() {
    awk -v wanted="$1" -v words="$2" '
        FILENAME == ARGV[1] { for (n = 0; n < words; n++) sub(/^[^ ]* /, ""); known[$0]; next }
        { line = $0; sub(/[.]\/[.]gpuyard\/tasks\/[^\/]*\//, "./", line) }
        (line in known) == wanted' "$_sums" -
}
_written() {
    {
        _find ! -path "*$_newline*" -print | _having 0 2
        _find ! -path "*$_newline*" -print | _having 1 2 | tr '\n' '\000' | _checksums | _having 0 0 | cut -d ' ' -f 3-
    } | tr '\n' '\000'
    # A line of SUMS cannot hold such a name, so the file always counts.
    _find -path "*$_newline*" -print0
}
# A link by a full path leads to data of the machine that the job ran on.
_without_outside_links() {
    xargs -0 sh -c 'for path; do
        if [ -L "$path" ]; then case $(readlink "$path") in /*) continue ;; esac; fi
        printf "%s\000" "$path"
    done' sh
}
# A pipe hides exit statuses, so any complaint is a failure, but for those about a job that is still writing.
_feed() {
    [ -d "$_start" ] || return 0
    [ -e "$_sums" ] || _sums=/dev/null
    _said=$({ _written | _without_outside_links | "$@" >&3; } 2>&1 |
        grep -vE 'No such file|file changed as we|File removed before|Exiting with failure|Error exit delayed')
    [ -z "$_said" ] || { printf '%s\n' "$_said" >&2; return 2; }
} 3>&1

_action=$1 _sums=${3:-} _start=.
cd "$2" || exit 2
case $_action in
    list) _find -print0 | _checksums ;;
    sent) _checksums ;;
    feed) _start=$4; shift 4; _feed "$@" ;;
    save) _feed xargs -0 sh -c 'for path; do
        mkdir -p "$0/${path%/*}" && rm -f "$0/$path" && cp -Pp "$path" "$0/$path"; done' "$4" ;;
    *) echo "snapshot.sh has no action $_action." >&2; exit 2 ;;
esac
