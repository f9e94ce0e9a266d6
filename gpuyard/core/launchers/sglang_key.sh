# shellcheck shell=sh
# SGLang reads its key from no variable, and `ps` would show a flag. So it gets a config file, with the job's own
# ($_config) in front. The file is deleted at once, and stays open behind a link whose name ends as SGLang demands.
_private=$(mktemp -d "${TMPDIR:-/tmp}/gpuyard-key.XXXXXX") || exit
{
    [ -z "$_config" ] || cat -- "$_config" || exit
    grep -q '^api.key *:' -- "${_config:-/dev/null}" || printf '\napi-key: |-\n  %s\n' "${SGLANG_API_KEY:?}"
    [ -z "${SGLANG_ADMIN_API_KEY:-}" ] || printf '\nadmin-api-key: |-\n  %s\n' "$SGLANG_ADMIN_API_KEY"
} > "$_private/key" || exit
exec 9< "$_private/key"
rm "$_private/key"
ln -s /dev/fd/9 "$_private/config.yaml" || exit
