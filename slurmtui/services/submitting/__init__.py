"""From a job description to jobs on clusters, and their results back here."""
