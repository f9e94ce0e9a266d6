#!/bin/sh
# Usage: make.sh FOLDER [ARGUMENT OF MAKE...]
set -eu
cd "$1"
shift

# Without MPI each task would test its own node alone. The Makefile does not look for MPI by itself.
if [ -z "${MPI_HOME:-}" ]; then
    compiler=$(command -v mpicc) || compiler=/none/bin/mpicc
    for home in "${compiler%/bin/mpicc}" /usr/local/mpi /opt/amazon/openmpi /usr/lib/*/openmpi; do
        if [ -e "$home/include/mpi.h" ]; then
            MPI_HOME=$home
            break
        fi
    done
fi
set -x
exec make -j "${SLURM_CPUS_ON_NODE:-1}" MPI=1 ${MPI_HOME:+"MPI_HOME=$MPI_HOME"} "$@"
