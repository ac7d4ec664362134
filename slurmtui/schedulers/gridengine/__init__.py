"""Grid Engine: qsub, qstat, qacct, qdel, qhold and qrls."""
