"""sbatch's options, which Slurm, plain machines and Kubernetes all take."""
