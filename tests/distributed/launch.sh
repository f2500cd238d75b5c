#!/bin/sh
# Runs a command as several ranks, which talk through this machine's memory alone. Exits with 77 if that MPI is missing.
# Usage: launch.sh openmpi|mpich RANKS COMMAND...
set -eu

flavour=$1
ranks=$2
shift 2

launcher=$(command -v "mpirun.$flavour" || command -v mpirun || true)
case $flavour:$("${launcher:-true}" --version 2>&1) in
openmpi:*"Open MPI"* | openmpi:*OpenRTE*)
    # Ranks may be root's, and more than the cores. Release 5 calls its shared memory sm, and knows the old name too.
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
    export OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_odls_base_sigkill_timeout=0
    if [ "$(uname -s)" = Linux ]; then export OMPI_MCA_oob_tcp_if_include=lo; fi
    set -- --oversubscribe --bind-to none "$@"
    ;;
mpich:*HYDRA*)
    export UCX_TLS=self,posix
    set -- -hosts 127.0.0.1 -localhost 127.0.0.1 -launcher fork "$@"
    ;;
*)
    echo "Skipped: the mpirun of $flavour is not installed"
    exit 77
    ;;
esac

# MPI keeps memory until the process ends, which looks like leaks. Wick's own show in the runs without MPI.
export ASAN_OPTIONS="${ASAN_OPTIONS:-}:detect_leaks=0"
export NCCL_SOCKET_IFNAME="${NCCL_SOCKET_IFNAME:-lo}"
exec "$launcher" -n "$ranks" "$@"
