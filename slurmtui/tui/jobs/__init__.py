"""The main view: the grid of jobs, and the pane that follows its cursor."""
