"""The processors that this machine offers a run."""

import os


def usable_cpus() -> int:
    """The CPUs that this process is bound to and has a quota for, up to Slurm's grant."""
    from joblib import cpu_count

    for variable in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        if os.environ.get(variable, "").isdigit():
            return min(int(os.environ[variable]), cpu_count())
    return cpu_count()
