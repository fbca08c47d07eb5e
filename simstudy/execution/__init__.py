"""Run designs: work out what a results folder lacks, and hand that to workers.

`run`, `run_until`, `check`, `status`, `replay`, `merge` and `slurm` are the commands. `preflight`
lists the missing `chunks`, `task_queue` packs them into tasks, and `scheduler` hands each `task`
to `workers`, which `simulate` it.
"""
