"""What every subject shares: samples, estimates, and the interfaces of populations and methods."""
