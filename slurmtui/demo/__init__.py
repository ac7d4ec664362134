"""Two throwaway clusters on this machine, with sample jobs that really run."""
