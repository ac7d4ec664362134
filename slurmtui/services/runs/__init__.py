"""Runs: uploading their code, finding their jobs, pulling their results and cleaning up."""
