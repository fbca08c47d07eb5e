"""What this machine offers a run."""

import os


def usable_cpus() -> int:
    """The CPUs that Slurm granted, or else those that this process may use."""
    for variable in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        if os.environ.get(variable, "").isdigit():
            return int(os.environ[variable])
    from joblib import cpu_count

    return cpu_count()
