"""Plan the missing work, run its tasks, and hand them to joblib, Dask or Slurm."""
