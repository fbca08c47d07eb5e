"""Run designs: work out what a results folder lacks, and hand that to workers.

`run`, `run_until`, `check`, `status`, `replay`, `merge` and `slurm` are the commands. `preflight`
lists what is missing, and `scheduler` hands it, a `task` at a time, to `workers` that `simulate`.
"""
