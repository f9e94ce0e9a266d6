# shellcheck shell=sh
# Many sites put Slurm on PATH only in the profile, which a command sent over SSH has not read.
if ! command -v sbatch > /dev/null; then
    PATH=$PATH:$(bash -lc 'echo; echo "$PATH"' 2> /dev/null < /dev/null | tail -n 1)
    command -v sbatch > /dev/null || {
        echo "$(uname -n) has no Slurm commands. Run this on a login node, or name one with --host." >&2
        exit 127
    }
fi
# A job that submits must not hand down its own allocation, and a user's filters must not hide a job from us.
_in_job=${SLURM_JOB_ID:-}
for _name in $(env | sed -nE 's/^((SLURMD?|SRUN|SQUEUE|SINFO|SCANCEL|SACCT|PMIX?|GPUYARD_REGISTRY)_[A-Z_a-z0-9]*)=.*/\1/p'); do
    case $_name in SLURM_CONF | SLURM_CONF_SERVER | SLURM_JWT | PMIX_MCA_*) ;; *) unset "$_name" ;; esac
done
[ -z "${_in_job:-}" ] || unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK
unset SBATCH_WAIT SBATCH_ARRAY_INX SBATCH_ERROR SBATCH_CLUSTERS SALLOC_CLUSTERS
# Of the commands that take --clusters, only sacct does not read this.
[ -z "${_cluster:-}" ] || export SLURM_CLUSTERS="$_cluster"
