# shellcheck shell=sh
# run.sh answers, by running let-in.sh as root.
echo "$(id -u):$(id -g)" > /.gpuyard-storage/asks || exit
if [ "$(id -u)" != 0 ]; then
    _waited=0
    until [ -e /.gpuyard-storage/answered ]; do
        if [ $((_waited += 1)) -gt 6000 ]; then
            echo "gpuyard: it cannot start, since nothing has let it into its artifacts and blobs."
            exit 1
        fi
        sleep 0.1 2> /dev/null || sleep 1
    done
fi
